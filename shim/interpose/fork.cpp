#include "shim/interpose/fork.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace cuguard::shim {
namespace {

/// Either side may be waiting for a lock that the other holds, so neither waits longer than this.
constexpr std::chrono::milliseconds patience(500);

/// Threads count themselves in different cache lines.
struct alignas(64) Counter {
    std::atomic<int> inside;
};
constinit Counter counters[16];
constinit std::atomic<unsigned> next_counter = 0;
constinit std::atomic<int> forks = 0;
using Handler = void (*)();
constinit Handler abandon_parent = nullptr;

struct Own {
    Counter* counter;
    int depth;
};
constinit thread_local Own own __attribute__((tls_model("initial-exec"))){};

template <class Condition>
void wait_until(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition() && std::chrono::steady_clock::now() < deadline) sched_yield();
}

void before_fork() {
    ++forks;
    for (const Counter& counter : counters) {
        const int ours = own.depth > 0 && own.counter == &counter ? 1 : 0;
        if (counter.inside > ours) wait_until([&] { return counter.inside <= ours; });
    }
}

}  // namespace

void start_as_child() {
    forks = 0;
    for (Counter& counter : counters) counter.inside = own.depth > 0 && own.counter == &counter ? 1 : 0;
    abandon_parent();
}

ForkDelay::ForkDelay() {
    if (own.depth++ > 0) return;
    if (own.counter == nullptr) own.counter = &counters[next_counter++ % std::size(counters)];
    ++own.counter->inside;
    if (forks == 0) return;
    wait_until([] {
        --own.counter->inside;
        sched_yield();
        ++own.counter->inside;
        return forks == 0;
    });
}

ForkDelay::~ForkDelay() {
    if (--own.depth == 0) --own.counter->inside;
}

void watch_forks(void (*abandon)()) {
    abandon_parent = abandon;
    pthread_atfork(before_fork, [] { --forks; }, start_as_child);
}

}  // namespace cuguard::shim
