// Which modules the host has been given CUDA functions from.
//
// The loader lists a module before it has relocated it, and only waiting for the loader tells when that is done. A
// module whose function has been handed out is certainly ready, so it may be called without that wait.
#pragma once

#include "shim/interpose/entry.hpp"

namespace cuguard::shim {

class Module;

void notice_function(Entry entry, const void* function);
bool is_in_use(const Module& module);
/// Rises whenever is_in_use() may have a new answer.
uint32_t functions_noticed();

}  // namespace cuguard::shim
