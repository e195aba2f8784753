// Prints the verdicts that the process gives itself.
#pragma once

#include "tracer/trace/events.hpp"

namespace cuguard::shim {

class Recorder;

/// Explains a create that has just failed, and has been probed.
void tell_of_create(Recorder& recorder, const Call& create);

/// At exit: says how often the creates that were explained failed in all.
void tell_counts(Recorder& recorder);

/// At the exit of a process that failed: explains what it never recovered from, unless that has been explained.
void tell_the_rest(Recorder& recorder);

}  // namespace cuguard::shim
