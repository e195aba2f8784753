#include "shim/interpose/fork.hpp"

#include <pthread.h>

#include "shim/interpose/list_use.hpp"

namespace cuguard::shim {
namespace {

constinit void (*abandon_parent)() = nullptr;

}  // namespace

void start_as_child() {
    reset_list_use_in_child();
    abandon_parent();
}

void watch_forks(void (*abandon)()) {
    abandon_parent = abandon;
    pthread_atfork(pause_list_use, resume_list_use, start_as_child);
}

}  // namespace cuguard::shim
