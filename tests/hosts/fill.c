// Fills the card from one known line, then asks for a cuDNN handle. It is built as C, and as C++, where cudaMalloc is
// a template in a header.
//
//   fill [ROUNDS]    first allocates and frees this many times, with one spike in the middle
#include <cuda_runtime.h>
#include <cudnn.h>
#include <stdlib.h>

static void churn(long rounds) {
    for (long round = 0; round < rounds; ++round) {
        void* block = NULL;
        cudaMalloc(&block, round == rounds / 2 ? 5555555555 : 4096 + round % 1000 * 100000);
        cudaFree(block);
    }
}

static inline __attribute__((always_inline)) void fill_card(void) {
    for (int i = 0; i < 21; ++i) {
        float* block = NULL;
#ifdef __cplusplus
        cudaMalloc(&block, 250 << 20);  // C++
#else
        cudaMalloc((void**)&block, 250 << 20);  // plain C
#endif
    }
}

int main(int argc, char** argv) {
    churn(argc > 1 ? atol(argv[1]) : 0);
    fill_card();
    cudnnHandle_t handle = NULL;
    return cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS;
}
