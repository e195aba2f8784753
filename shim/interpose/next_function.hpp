// Finds the function of libc's that one of our exports stands in front of.
#pragma once

#include <atomic>

namespace cuguard::shim {

/// What a call of `name` would have reached without cuguard, which may be another interposer. glibc must define the
/// name. This takes no lock and no memory, so it works in a signal handler, and while a sanitizer is starting.
void* find_next_function(const char* name);

template <class Function>
class NextFunction {
public:
    explicit constexpr NextFunction(const char* name) : name_(name) {}

    Function* get() {
        void* address = address_.load(std::memory_order_relaxed);
        if (address == nullptr) {
            address = find_next_function(name_);
            address_.store(address, std::memory_order_relaxed);
        }
        return reinterpret_cast<Function*>(address);
    }

private:
    const char* name_;
    std::atomic<void*> address_ = nullptr;
};

}  // namespace cuguard::shim
