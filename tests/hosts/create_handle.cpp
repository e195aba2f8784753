// What a small CUDA program does first. It is linked to NVIDIA's real libraries.
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
    const std::string_view what = argc > 1 ? argv[1] : "";
    void* pointer = nullptr;
    cudnnHandle_t handle = nullptr;
    const int status = what == "allocate" ? static_cast<int>(cudaMalloc(&pointer, 4096)) : cudnnCreate(&handle);
    char message[256] = {};
    if (what != "allocate") cudnnGetLastErrorString(message, sizeof message);
    std::printf("%d %d %s\n", status, what == "allocate" ? cudaGetLastError() : 0, message);
    return status == 0 ? 0 : 1;
}
