// The real functions behind the loader's hooks, and how cuguard uses the loader without the host's noticing.
//
// Each use of the loader replaces the thread's pending error, and reading that error clears it. So we hold a copy, and
// afterwards leave a stand-in with the loader: the error of a dlopen that cannot succeed, whose file name is the held
// text. If dlerror finds the stand-in, it returns the copy. Whatever would have replaced the real error replaces the
// stand-in, also a call that we do not hook, or the return of the dlopen whose constructor we were in.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <string>

#include "shim/interpose/own_work.hpp"

namespace cuguard::shim {

struct LoaderFunctions {
    decltype(&::dlsym) sym;
    decltype(&::dlvsym) vsym;
    decltype(&::dlopen) open;
    decltype(&::dlclose) close;
    decltype(&::dlerror) error;
    decltype(&::dladdr) addr;
    decltype(&::dladdr1) addr1;
    void (*exit)(int);
    int (*setenv)(const char*, const char*, int);
};

/// What the host's calls would have reached without cuguard, which may be another interposer.
const LoaderFunctions& next_loader();
/// glibc's own, for cuguard's purposes.
const LoaderFunctions& system_loader();

/// Rises before and after each dlclose. What was learnt about an address holds while this stands still.
inline constinit std::atomic<uint32_t> unloads = 0;
/// Rises once a dlopen is known to have succeeded.
inline constinit std::atomic<uint32_t> loads = 0;

/// What is left of a thread's dealings with the loader.
struct LoaderDealings {
    bool need_attention = false;   ///< set from a dlopen until the thread next uses the loader
    char* pending_load = nullptr;  ///< a dlopen whose result has not been looked at
    char* held_error = nullptr;    ///< what dlerror would say, if the loader still has its stand-in
    char* returned_error = nullptr;
    int held_errno = 0;  ///< what dlerror would set errno to, or 0
    int pending_flags = 0;
    int open_uses = 0;  ///< how many LoaderUse are in progress
};
inline CUGUARD_THREAD_LOCAL LoaderDealings loader_dealings;

/// As strdup, which would use the host's malloc and not ours.
char* copy_text(const char* text);

/// Has the thread's next dlerror return `message`, unless the host uses the loader again first.
void hold_error(const char* message);
/// Clears the pending error, holds it, and returns its text or null.
char* take_error(const LoaderFunctions& loader);
/// As a successful use of the loader would.
void clear_error();
/// Makes the held error, if there is one, pending again. It does not take the loader's lock.
void restore_error();
/// Frees what the thread's dealings with the loader have left.
void release_loader_state();

/// Brackets cuguard's own calls into the loader, so that dlerror afterwards says what it would have said.
class LoaderUse {
public:
    LoaderUse();
    LoaderUse(const LoaderUse&) = delete;
    ~LoaderUse();

    /// The error of the last call made inside the bracket, or an empty string.
    static std::string error();
};

/// Returns once the modules that with_modules has shown are ready to be called: another thread may still be loading
/// one.
void finish_loads();

/// Where libcuguard.so was loaded from.
const char* own_path();

}  // namespace cuguard::shim
