#include "tools/run/ending.hpp"

#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace cuguard {
namespace {

/// The signal that ended the job may reach us only afterwards, and people press Ctrl-C twice. Neither should cost an
/// explanation that is nearly done, so an interrupt takes effect after this long.
constexpr itimerval reprieve{.it_value = {.tv_usec = 250'000}};

volatile sig_atomic_t job_status = 0;
volatile sig_atomic_t interrupted = 0;

void on_reprieve_over(int /*number*/) { _exit(end_like(job_status)); }

void on_interrupt(int /*number*/) {
    if (interrupted != 0) return;
    interrupted = 1;
    setitimer(ITIMER_REAL, &reprieve, nullptr);
}

bool is_ignored(int number) {
    struct sigaction action{};
    return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

void deliver_to_self(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    kill(getpid(), number);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    sigprocmask(SIG_BLOCK, &only, nullptr);
}

int end_like(int status) {
    if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
    const int number = WTERMSIG(status);
    // Our core file would overwrite the command's.
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    deliver_to_self(number);
    return 128 + number;  // as PID 1, which no such signal ends
}

void end_like_if_interrupted(int status) {
    job_status = status;
    signal(SIGALRM, on_reprieve_over);
    sigset_t heeded;
    sigemptyset(&heeded);
    sigaddset(&heeded, SIGALRM);
    sigaddset(&heeded, SIGTSTP);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
        if (is_ignored(number)) continue;
        signal(number, on_interrupt);
        sigaddset(&heeded, number);
    }
    sigprocmask(SIG_UNBLOCK, &heeded, nullptr);
}

}  // namespace cuguard
