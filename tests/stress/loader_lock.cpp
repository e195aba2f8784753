// Linked into the library for ThreadSanitizer, which cannot see the lock that the loader holds during a callback.
#include <link.h>

#include <mutex>

using Callback = int (*)(dl_phdr_info*, size_t, void*);

// These stand for cuguard::shim::iterate_modules, whose mangled name mk/stress.mk has too.
#define ITERATE "_ZN7cuguard4shim15iterate_modulesEPFiP12dl_phdr_infomPvES3_"
int real_iterate(Callback callback, void* data) asm("__real_" ITERATE);
int visibly_locked_iterate(Callback callback, void* data) asm("__wrap_" ITERATE);

int visibly_locked_iterate(Callback callback, void* data) {
    std::pair call(callback, data);
    const auto visibly_locked = [](dl_phdr_info* info, size_t size, void* wrapped) {
        static std::recursive_mutex mutex;
        const std::lock_guard lock(mutex);
        const auto [real, argument] = *static_cast<decltype(call)*>(wrapped);
        return real(info, size, argument);
    };
    return real_iterate(visibly_locked, &call);
}
