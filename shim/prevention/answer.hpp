// Changes what a memory query answers. The call keeps the card's own figures beside what the program is told.
#pragma once

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

/// Whether it is a query of the program's own, and has an answer.
bool is_answered_query(const Invocation& invocation);

/// The size of the query's card, whatever the answer has become. 0 if it is unknown.
uint64_t card_size(Recorder& recorder, const Invocation& query);

/// Makes the answer no more than these.
void lower_answer(Recorder& recorder, Invocation& query, uint64_t free, uint64_t total);

/// Whether the free figure that the program got is not the card's own answer.
bool was_lowered(const Invocation& invocation);
/// "reported 4832 MiB free of 5911 MiB on GPU 0, where 5600 MiB of 5911 MiB is".
std::string describe_lowering(const Invocation& query);

}  // namespace cuguard::shim
