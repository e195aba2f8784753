#include "shim/interpose/redirects.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "shim/interpose/next_function.hpp"
#include "tracer/base/standard_error.hpp"

namespace cuguard::shim {
namespace {

using Reopen = FILE*(const char*, const char*, FILE*);

constinit NextFunction<int(int, int)> next_dup2("dup2");
constinit NextFunction<int(int, int, int)> next_dup3("dup3");
constinit NextFunction<Reopen> next_freopen("freopen");
constinit NextFunction<Reopen> next_freopen64("freopen64");

/// The process whose memory this is. The child of a vfork runs in it too, but has descriptors of its own.
constinit std::atomic<pid_t> owner = 0;

int after_dup(int placed) {
    if (placed == STDERR_FILENO && getpid() == owner) note_redirected_stderr();
    return placed;
}

/// Another stream may have descriptor 2, but then it is a data file.
FILE* after_reopen(FILE* stream) {
    if (stream != nullptr && stream == stderr) after_dup(fileno(stream));
    return stream;
}

}  // namespace

void watch_stderr() {
    note_inherited_stderr();
    owner = getpid();
    pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
}

extern "C" {

[[gnu::visibility("default")]] int dup2(int from, int to) noexcept {
    const int placed = next_dup2.get()(from, to);
    return from != to ? after_dup(placed) : placed;
}

[[gnu::visibility("default")]] int dup3(int from, int to, int flags) noexcept {
    return after_dup(next_dup3.get()(from, to, flags));
}

[[gnu::visibility("default")]] FILE* freopen(const char* path, const char* mode, FILE* stream) {
    return after_reopen(next_freopen.get()(path, mode, stream));
}

[[gnu::visibility("default")]] FILE* freopen64(const char* path, const char* mode, FILE* stream) {
    return after_reopen(next_freopen64.get()(path, mode, stream));
}

}  // extern "C"
}  // namespace cuguard::shim
