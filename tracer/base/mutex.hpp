// The lock for code that runs on the job's own threads.
//
// A signal handler may call exit(), whose handlers call CUDA, or may jump away and never come back. If either happened
// while the thread held one of our locks, that lock would stay held and the job would hang. So signals wait while a
// lock is held. Signals that the thread raises by its own fault cannot wait.
#pragma once

#include <mutex>

namespace cuguard {

/// These nest, and only the outermost pair makes system calls.
void defer_signals();
void resume_signals();

class SignalsDeferred {
public:
    SignalsDeferred() { defer_signals(); }
    SignalsDeferred(const SignalsDeferred&) = delete;
    ~SignalsDeferred() { resume_signals(); }
};

class Mutex {
public:
    void lock() {
        defer_signals();
        mutex_.lock();
    }

    bool try_lock() {
        defer_signals();
        if (mutex_.try_lock()) return true;
        resume_signals();
        return false;
    }

    void unlock() {
        mutex_.unlock();
        resume_signals();
    }

private:
    std::mutex mutex_;
};

}  // namespace cuguard
