#include "tracer/base/mutex.hpp"

#include <pthread.h>

#include <csignal>

namespace cuguard {
namespace {

struct Deferral {
    int depth;
    sigset_t usual_mask;
    int usual_cancel_state;
};
constinit thread_local Deferral deferral __attribute__((tls_model("initial-exec"))){};

}  // namespace

void defer_signals() {
    if (deferral.depth == 0) {
        sigset_t deferred;
        sigfillset(&deferred);
        for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&deferred, fault);
        pthread_sigmask(SIG_BLOCK, &deferred, &deferral.usual_mask);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &deferral.usual_cancel_state);
    }
    ++deferral.depth;
}

void resume_signals() {
    if (--deferral.depth > 0) return;
    pthread_setcancelstate(deferral.usual_cancel_state, nullptr);
    pthread_sigmask(SIG_SETMASK, &deferral.usual_mask, nullptr);
}

}  // namespace cuguard
