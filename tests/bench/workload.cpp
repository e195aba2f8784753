// The work that every tracer is measured on. It prints one JSON object about itself.
//
//   workload [via=linked] [calls=N] [live=N] [threads=N] [stacks=N] [slowest=1]
//
// `via` is linked, dlsym, proc-address, runtime or malloc for allocations and frees; launch; or lookup:NAME for dlsym.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/bench/lookup.hpp"

extern "C" CUresult cudaMalloc(CUdeviceptr*, size_t);
extern "C" CUresult cudaFree(CUdeviceptr);

namespace {

constexpr int frames = 30;

char** arguments;

const char* option(std::string_view name, const char* fallback) {
    for (char** word = arguments; *word != nullptr; ++word) {
        if (std::string_view(*word).starts_with(name) && (*word)[name.size()] == '=') return *word + name.size() + 1;
    }
    return fallback;
}

size_t number(std::string_view name, const char* fallback) { return strtoul(option(name, fallback), nullptr, 10); }

struct Worker {
    Allocate allocate;
    Free release;
    std::vector<CUdeviceptr> live;
    bool times_calls;
    size_t next = 0;
    size_t made = 0;
    std::chrono::nanoseconds slowest{};

    void call(auto function) {
        if (!times_calls) return void(function());
        const auto start = std::chrono::steady_clock::now();
        function();
        slowest = std::max(slowest, std::chrono::steady_clock::now() - start);
    }

    /// Frees the oldest allocation, and makes another.
    void replace() {
        CUdeviceptr& slot = live[next];
        next = next + 1 < live.size() ? next + 1 : 0;
        if (slot != 0) call([&] { return release(slot); });
        call([&] { return allocate(&slot, 512 * (1 + made++ % 8)); });
    }
};

/// Each bit of `path` picks one of two return addresses, so that each path is a stack of its own.
[[gnu::noinline]] void descend(int depth, size_t path, auto& bottom) {
    if (depth == 0) {
        bottom();
    } else if ((path & 1) != 0) {  // NOLINT(bugprone-branch-clone): the padding keeps the two calls apart
        descend(depth - 1, path >> 1, bottom);
        asm volatile("nop");
    } else {
        descend(depth - 1, path >> 1, bottom);
        asm volatile("nop; nop");
    }
}

void work(Worker& worker, size_t pairs, size_t stacks) {
    const int varied = std::bit_width(stacks - 1);
    auto step = [&] { worker.replace(); };
    auto loop = [&] {
        for (size_t i = 0; i < pairs; ++i) descend(varied, i * 0x9e3779b1 & (stacks - 1), step);
    };
    descend(frames - 2 - varied, 0, loop);
}

std::pair<Allocate, Free> functions(std::string_view via) {
    const auto pair = [](void* allocate, void* release) {
        return std::pair(reinterpret_cast<Allocate>(allocate), reinterpret_cast<Free>(release));
    };
    if (via == "dlsym") return pair(by_dlsym("cuMemAlloc_v2"), by_dlsym("cuMemFree_v2"));
    if (via == "proc-address") return pair(by_proc_address("cuMemAlloc"), by_proc_address("cuMemFree"));
    if (via == "runtime") return {cudaMalloc, cudaFree};
    if (via == "malloc") {
        return {[](CUdeviceptr* address, size_t bytes) {
                    *address = reinterpret_cast<CUdeviceptr>(malloc(bytes / 64));
                    return CUDA_SUCCESS;
                },
                [](CUdeviceptr address) {
                    free(reinterpret_cast<void*>(address));
                    return CUDA_SUCCESS;
                }};
    }
    // Through the PLT, where uftrace hooks.
    return {[](CUdeviceptr* address, size_t bytes) { return cuMemAlloc_v2(address, bytes); },
            [](CUdeviceptr address) { return cuMemFree_v2(address); }};
}

long slowest_allocation(std::string_view via, size_t calls) {
    const auto [allocate, release] = functions(via);
    const size_t count = number("threads", "1");
    std::vector<long> slowest(count);
    const auto run = [&](size_t index) {
        Worker worker{allocate, release, std::vector<CUdeviceptr>(std::max<size_t>(number("live", "10000") / count, 1)),
                      number("slowest", "0") != 0};
        work(worker, calls / 2 / count + worker.live.size(), number("stacks", "1"));
        slowest[index] = worker.slowest.count();
    };
    {
        std::vector<std::jthread> threads;
        for (size_t i = 1; i < count; ++i) threads.emplace_back(run, i);
        run(0);
    }
    return std::ranges::max(slowest);
}

long status_kib(const char* key) {
    char text[8192] = {};
    FILE* status = fopen("/proc/self/status", "re");
    if (status == nullptr || fread(text, 1, sizeof text - 1, status) == 0) abort();
    fclose(status);
    return strtol(strstr(text, key) + strlen(key), nullptr, 10);
}

}  // namespace

int main(int /*argc*/, char** argv) {
    arguments = argv;
    const std::string_view via = option("via", "linked");
    const size_t calls = number("calls", "0");
    long slowest = 0;
    if (via.starts_with("lookup:")) {
        void* driver = dlopen("libcuda.so.1", RTLD_NOW);
        const char* name = strchr(option("via", ""), ':') + 1;
        for (size_t i = 0; i < calls; ++i) {
            if (dlsym(driver, name) == nullptr) return 1;
        }
    } else if (via == "launch") {
        const auto launch = reinterpret_cast<decltype(&cuLaunchKernel)>(by_proc_address("cuLaunchKernel"));
        for (size_t i = 0; i < calls; ++i) launch(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
    } else {
        cuInit(0);
        slowest = slowest_allocation(via, calls);
    }
    const bool real_launch = by_proc_address("cuLaunchKernel") == reinterpret_cast<void*>(cuLaunchKernel);
    printf("{\"slowest_ns\": %ld, \"peak_kib\": %ld, \"heap_kib\": %ld, \"real_launch\": %d}\n", slowest,
           status_kib("VmHWM:"), status_kib("RssAnon:"), static_cast<int>(real_launch));
}
