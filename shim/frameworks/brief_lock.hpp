// A lock for work that is too frequent for Mutex, which makes two system calls to keep signals waiting.
//
// Without those, a signal handler may leave the lock held for good, by jumping away or by calling exit(). So nobody
// waits for it for long, and once someone has given up, all do.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace cuguard::shim {

class BriefLock {
public:
    /// For std::unique_lock with std::try_to_lock. It does wait.
    bool try_lock() { return !is_held_.exchange(true, std::memory_order_acquire) || wait(); }
    void unlock() { is_held_.store(false, std::memory_order_release); }

private:
    [[gnu::noinline]] bool wait() {
        // Pauses are counted, not timed, since the whole process may be stopped meanwhile. They come to two seconds.
        constexpr int yields = 100;
        constexpr int pauses = 20'000;
        for (int attempt = 0; attempt < yields + pauses && !is_lost_; ++attempt) {
            if (attempt < yields) {
                std::this_thread::yield();
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds(100));
            }
            if (!is_held_.exchange(true, std::memory_order_acquire)) return true;
        }
        is_lost_ = true;
        return false;
    }

    std::atomic<bool> is_held_ = false;
    std::atomic<bool> is_lost_ = false;
};

}  // namespace cuguard::shim
