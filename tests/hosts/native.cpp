// Scenarios that need a native program. It is linked to the simulated card's libraries: native SCENARIO [ARGUMENT].
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t MiB = 1 << 20;
const char* argument = "";
char* program = nullptr;

void require(bool condition, int line = __builtin_LINE()) {
    if (condition) return;
    std::fprintf(stderr, "the check on line %d failed\n", line);
    _exit(3);
}

void* allocate(size_t bytes) {
    void* pointer = nullptr;
    require(cudaMalloc(&pointer, bytes) == cudaSuccess);
    return pointer;
}

void churn(long times) {
    for (long i = 0; i < times; ++i) require(cudaFree(allocate(512 + i % 7 * 512)) == cudaSuccess);
}

void on_threads(int count, const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

void await(pid_t child) {
    int status = -1;
    require(waitpid(child, &status, 0) == child && status == 0);
}

[[gnu::noinline]] void take_the_card() {
    size_t free = 0;
    size_t total = 0;
    require(cudaMemGetInfo(&free, &total) == cudaSuccess);
    void* pool = nullptr;
    require(cudaMalloc(&pool, free - 100 * MiB) == cudaSuccess);  // the greedy line
}

int greedy() {
    take_the_card();
    cudnnHandle_t cudnn = nullptr;
    cublasHandle_t cublas = nullptr;
    return cudnnCreate(&cudnn) == CUDNN_STATUS_SUCCESS && cublasCreate(&cublas) == CUBLAS_STATUS_SUCCESS ? 0 : 1;
}

int many_threads() {
    on_threads(64, [](int) { churn(500); });
    for (int wave = 0; wave < 500; ++wave) on_threads(4, [](int) { churn(1); });
    return 0;
}

/// Each thread counts, in a file, the allocations that have returned to it.
int until_killed() {
    const int file = open(argument, O_RDWR);
    auto* returned = static_cast<volatile uint64_t*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    on_threads(2, [&](int thread) {
        for (;;) {
            void* pointer = allocate(512);
            returned[thread] = returned[thread] + 1;
            cudaFree(pointer);
        }
    });
    return 0;
}

/// Forks while other threads are inside hooks, the unwinder and the loader.
int forks() {
    std::atomic<bool> done = false;
    const std::jthread busy([&] {
        on_threads(2, [&](int) {
            while (!done) churn(1);
        });
    });
    churn(1);
    for (int i = 0; i < 40; ++i) {
        const pid_t child = fork();
        if (child == 0) {
            void* pointer = nullptr;
            const cudaError_t status = cudaMalloc(&pointer, 1000 + i);
            _exit(status == cudaErrorInitializationError && dlopen("libm.so.6", RTLD_NOW) != nullptr ? 0 : 1);
        }
        await(child);
    }
    done = true;
    return 0;
}

int spawns() {
    churn(1);
    char scenario[] = "churn";
    char times[] = "2";
    char* arguments[] = {program, scenario, times, nullptr};
    pid_t child = 0;
    require(posix_spawn(&child, program, nullptr, nullptr, arguments, environ) == 0);
    await(child);
    child = vfork();  // NOLINT(bugprone-unsafe-functions)
    if (child == 0) _exit(0);
    await(child);
    churn(1);
    times[0] = '3';
    execv(program, arguments);
    return 1;
}

int loads_and_allocates() {
    std::atomic<bool> done = false;
    on_threads(3, [&](int thread) {
        for (int i = 0; thread == 0 && i < 200; ++i) {
            void* plugin = dlopen(argument, RTLD_NOW);
            require(plugin != nullptr && dlclose(plugin) == 0);
        }
        if (thread == 0) done = true;
        for (int calls = 0; !done && calls < 20'000; ++calls) churn(1);
    });
    return 0;
}

/// Makes its first cudaFree while another thread is in a constructor that waits for that call to return.
int frees_during_a_load() {
    static std::atomic<int> stage;
    void* pointer = allocate(512);
    void* library = dlopen(argument, RTLD_NOW);
    reinterpret_cast<void (*)(void (*)())>(dlsym(library, "call_back"))([] {
        stage = 1;
        while (stage != 2) std::this_thread::yield();
    });
    const std::string plugin = std::string(argument).substr(0, std::string(argument).rfind('/')) + "/libplugin.so";
    const std::jthread loader([&] { require(dlopen(plugin.c_str(), RTLD_NOW | RTLD_DEEPBIND) != nullptr); });
    while (stage != 1) std::this_thread::yield();
    require(cudaFree(pointer) == cudaSuccess);
    stage = 2;
    return 0;
}

struct FreedLast {
    void* pointer = nullptr;
    ~FreedLast() {
        if (pointer != nullptr) cudaFree(pointer);
    }
} freed_last;

int exit_order() {
    freed_last.pointer = allocate(1024);
    static void* const by_handler = allocate(2048);
    std::atexit([] { cudaFree(by_handler); });
    std::thread([] { thread_local const FreedLast by_thread{allocate(4096)}; }).join();
    std::thread([] {
        for (void* pointer = nullptr;;) cudaMalloc(&pointer, 0);
    }).detach();
    return 7;
}

int create_while_exiting() {
    std::atexit([] {
        cudnnHandle_t handle = nullptr;
        cudnnCreate(&handle);
    });
    churn(1);
    return 1;
}

/// Throws through a hook, and cancels a thread that is inside one. `argument` is the library that calls back.
int unwinds() {
    churn(1);
    void* library = dlopen(argument, RTLD_NOW);
    const auto set_callback = reinterpret_cast<void (*)(void (*)())>(dlsym(library, "call_back"));
    for (const char* name : {"cuMemAlloc_v2", "cudnnCreate"}) {
        static int (*call)(void*, size_t);
        static std::atomic<bool> cleaned_up;
        call = reinterpret_cast<decltype(call)>(dlsym(library, name));
        set_callback([] { throw std::runtime_error("through the hook"); });
        bool caught = false;
        try {
            call(nullptr, 1);
        } catch (const std::runtime_error&) {
            caught = true;
        }
        require(caught);

        set_callback([] { pause(); });
        pthread_t thread{};
        const auto blocked = [](void*) -> void* {
            struct Cleanup {
                ~Cleanup() { cleaned_up = true; }
            } const cleanup;
            call(nullptr, 2);
            return nullptr;
        };
        void* result = nullptr;
        require(pthread_create(&thread, nullptr, blocked, nullptr) == 0 && pthread_cancel(thread) == 0);
        require(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && cleaned_up.exchange(false));

        set_callback(nullptr);
        call(nullptr, 3);
    }
    return 0;
}

/// Prints what the host can observe of itself around its first CUDA calls.
int observes() {
    dlopen("no-such-library.so", RTLD_NOW);
    errno = EDOM;
    void* pointer = nullptr;
    const auto real = reinterpret_cast<int (*)(void**, size_t)>(dlsym(RTLD_NEXT, "cudaMalloc"));
    std::printf("errno %d, error %s\n", errno, dlerror() != nullptr ? "set" : "clear");
    require(real(&pointer, 512) == 0);

    require(dlsym(RTLD_DEFAULT, "no_such_symbol") == nullptr);
    errno = ERANGE;
    cudaFree(allocate(512));
    const int after = errno;
    const std::string error = dlerror();
    std::printf("errno %d, error %s, then %s\n", after, error.c_str(), dlerror() != nullptr ? "set" : "clear");
    for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, dlopen(nullptr, RTLD_NOW)}) {
        const void* found = dlsym(handle, "ncclCommInitAll");
        std::printf("%p %s\n", found, dlerror());
    }
    Dl_info where{};
    require(dladdr(reinterpret_cast<void*>(real), &where) != 0);
    std::printf("%s %s\n", where.dli_fname, where.dli_sname);

    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    for (int number = 1; number < SIGRTMIN - 2; ++number) {
        struct sigaction action{};
        sigaction(number, nullptr, &action);
        std::printf("%d%d", action.sa_handler != SIG_DFL ? 1 : 0, sigismember(&mask, number));
    }
    std::printf("\nnext descriptor %d\n", dup(0));
    return 0;
}

/// Closes every descriptor, stderr too, and opens a file of its own on all the low numbers.
int reuses_descriptors() {
    churn(1);
    for (int fd = 2; fd < 100; ++fd) close(fd);
    for (int fd = 2; fd < 20; ++fd) require(open(argument, O_RDWR | O_APPEND | O_CLOEXEC) == fd);
    on_threads(2, [](int) { churn(5000); });
    return greedy();
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<std::string, int (*)()> scenarios = {
        {"greedy", greedy},
        {"churn", [] { return churn(std::atol(argument)), 0; }},
        {"many-threads", many_threads},
        {"start-together", [] { return on_threads(64, [](int) { churn(2); }), 0; }},
        {"until-killed", until_killed},
        {"forks", forks},
        {"spawns", spawns},
        {"loads-and-allocates", loads_and_allocates},
        {"frees-during-a-load", frees_during_a_load},
        {"exit-order", exit_order},
        {"create-while-exiting", create_while_exiting},
        {"unwinds", unwinds},
        {"observes", observes},
        {"reuses-descriptors", reuses_descriptors},
    };
    program = argv[0];
    if (argc > 2) argument = argv[2];
    return scenarios.at(argc > 1 ? argv[1] : "")();
}
