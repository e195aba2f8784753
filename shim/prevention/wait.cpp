#include "shim/prevention/wait.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "shim/record/recording.hpp"

namespace cuguard::shim {
namespace {

using namespace std::chrono_literals;

constexpr auto first_pause = 50ms;
constexpr auto longest_pause = 500ms;

/// The signals that ask a job to end, less those that this thread ignores or blocks.
sigset_t heeded_endings(const sigset_t& blocked) {
    sigset_t endings;
    sigemptyset(&endings);
    for (const int number : {SIGINT, SIGTERM}) {
        struct sigaction action{};
        const bool ignored = sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
        if (!ignored && sigismember(&blocked, number) == 0) sigaddset(&endings, number);
    }
    return endings;
}

/// Sleeps, and returns false if the job was asked to end meanwhile. We may install no handler, so the signal is taken
/// and then sent again, and has its usual effect, once.
bool sleep_unless_interrupted(std::chrono::nanoseconds time) {
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, nullptr, &before);
    const sigset_t endings = heeded_endings(before);
    pthread_sigmask(SIG_BLOCK, &endings, nullptr);

    const timespec span{time / 1s, (time % 1s).count()};
    siginfo_t info{};
    const int number = sigtimedwait(&endings, &info, &span);
    if (number > 0 && syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, &info) != 0) raise(number);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return number <= 0;
}

}  // namespace

Wait::Wait(Recorder& recorder, const Call& call, std::string_view holders)
    : next_pause_(first_pause), interrupts_(recorder.recording.store.interrupts()) {
    recorder.intervene("wait",
                       fmt::format("{} lacks memory on GPU {}: {}; waiting for up to {}", call.info().name,
                                   call.device(), holders, format_time(recorder.settings.retry)),
                       LogLevel::warn);
}

bool Wait::pause(Recorder& recorder) {
    const Recording& recording = recorder.recording;
    const std::chrono::nanoseconds left = recorder.settings.retry - elapsed();
    if (left <= 0s) return false;

    // Workers that fail together must not all try again together, so each pause is from a half to one and a half.
    const auto chance = static_cast<int>((recorder.clock.now() ^ recording.pid) % 64);
    const std::chrono::nanoseconds jittered = next_pause_ / 2 + next_pause_ * chance / 64;
    next_pause_ = std::min(next_pause_ * 3 / 2, longest_pause);

    if (!sleep_unless_interrupted(std::min(left, jittered))) return false;
    return recording.store.interrupts() == interrupts_ && !recording.exiting;
}

}  // namespace cuguard::shim
