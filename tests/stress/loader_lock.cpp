// Linked into the library for ThreadSanitizer, which cannot see the lock that the loader holds during a callback.
#include <link.h>

#include <mutex>

using Callback = int (*)(dl_phdr_info*, size_t, void*);

extern "C" int __real_dl_iterate_phdr(Callback callback, void* data);

extern "C" int __wrap_dl_iterate_phdr(Callback callback, void* data) {
    std::pair call(callback, data);
    const auto visibly_locked = [](dl_phdr_info* info, size_t size, void* wrapped) {
        static std::recursive_mutex mutex;
        const std::lock_guard lock(mutex);
        const auto [real, argument] = *static_cast<decltype(call)*>(wrapped);
        return real(info, size, argument);
    };
    return __real_dl_iterate_phdr(visibly_locked, &call);
}
