#include "shim/prevention/answer.hpp"

#include <fmt/format.h>

#include "shim/record/recorder.hpp"

namespace cuguard::shim {
namespace {

void replace(Call& call, Role role, uint64_t* output, uint64_t value) {
    if (output == nullptr) return;
    *output = value;
    call.values[call.info().index(role)] = value;
}

}  // namespace

bool is_answered_query(const Invocation& invocation) {
    const Call& call = invocation.call;
    return call.info().effect == Effect::query && call.status == 0 && call.depth == 0;
}

uint64_t card_size(Recorder& recorder, const Invocation& query) {
    if (query.call.memory.total != 0) return query.call.memory.total;
    if (query.total != nullptr) return query.call[Role::total];
    return recorder.device(query.call.device()).total;
}

void lower_answer(Recorder& recorder, Invocation& query, uint64_t free, uint64_t total) {
    Call& call = query.call;
    if (free >= call[Role::free] && total >= call[Role::total]) return;
    if (call.memory.total == 0) {
        call.memory.total = card_size(recorder, query);
        if (query.free != nullptr) call.memory.free_after = call[Role::free];
    }
    replace(call, Role::free, query.free, std::min(free, call[Role::free]));
    replace(call, Role::total, query.total, std::min(total, call[Role::total]));
}

bool was_lowered(const Invocation& invocation) {
    return is_answered_query(invocation) && invocation.free != nullptr && invocation.call.memory.total != 0;
}

std::string describe_lowering(const Invocation& query) {
    const Call& call = query.call;
    const uint64_t total = query.total != nullptr ? call[Role::total] : call.memory.total;
    return fmt::format("reported {} free of {} on GPU {}, where {} of {} is", format_size(call[Role::free]),
                       format_size(total), call.device(), format_size(call.memory.free_after),
                       format_size(call.memory.total));
}

}  // namespace cuguard::shim
