#include "shim/prevention/reserve.hpp"

#include "shim/frameworks/pytorch.hpp"
#include "shim/prevention/answer.hpp"
#include "shim/record/recorder.hpp"
#include "tracer/state/follower.hpp"

namespace cuguard::shim {

void Reserve::before_record(Recorder& recorder, Invocation& invocation) {
    if (!is_answered_query(invocation) || invocation.free == nullptr) return;
    // PyTorch gets its room by --retry, and may well compare the free figure with the total.
    if (recorder.settings.retry.count() > 0 && pytorch::is_emptiable_caller(invocation.caller)) return;

    const Call& call = invocation.call;
    const uint64_t reserve = recorder.settings.reserve->of(card_size(recorder, invocation));
    const uint64_t taken =
        recorder.model().ask([&](const State& state) { return state.ledger.gpu_or_blank(call.device()).handle_bytes; });
    invocation.withheld = reserve - std::min(reserve, taken);
    lower_answer(recorder, invocation, call[Role::free] - std::min(call[Role::free], invocation.withheld), UINT64_MAX);
}

void Reserve::after_record(Recorder& recorder, const Invocation& invocation) {
    if (invocation.withheld == 0 || !was_lowered(invocation)) return;
    std::unique_lock lock(mutex_);
    const bool is_news =
        std::exchange(announced_[invocation.call.device()], invocation.withheld) != invocation.withheld;
    lock.unlock();
    if (is_news) recorder.intervene("reserve", describe_lowering(invocation));
}

}  // namespace cuguard::shim
