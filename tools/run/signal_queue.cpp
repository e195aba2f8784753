#include "tools/run/signal_queue.hpp"

#include <algorithm>
#include <csignal>
#include <map>

#include "tools/run/processes.hpp"

namespace cuguard {
namespace {

using std::chrono::steady_clock;

/// How long a sender that goes from process to process may take to come to us.
constexpr std::chrono::milliseconds slowest_round{500};

/// A sender may doze for a moment in the middle of its round.
constexpr std::chrono::milliseconds shortest_grace{5};

bool overlap(Receivers a, Receivers b) {
    return (a.self && b.self) || (a.own_group && b.own_group) || (a.job_group && b.job_group);
}

}  // namespace

void SignalQueue::add(const signalfd_siginfo& info, Receivers receivers) {
    const Signal copy{info, receivers, steady_clock::now()};
    if (is_late_copy(copy)) return;
    for (Signal& signal : waiting_) {
        if (signal.number() != copy.number() || overlap(signal.receivers, receivers)) continue;
        signal.receivers.self |= receivers.self;
        signal.receivers.own_group |= receivers.own_group;
        signal.receivers.job_group |= receivers.job_group;
        return;
    }
    waiting_.push_back(copy);
}

bool SignalQueue::is_late_copy(const Signal& copy) {
    while (!awaited_.empty() && copy.time - awaited_.front().time > slowest_round) awaited_.pop_front();
    if (!copy.receivers.self) return false;
    const auto first = std::ranges::find_if(awaited_, [&](const Signal& signal) {
        return signal.number() == copy.number() && signal.sender() == copy.sender();
    });
    if (first == awaited_.end()) return false;
    awaited_.erase(first);
    return true;
}

void SignalQueue::look_at_senders() {
    std::map<pid_t, bool> at_rest;
    for (Signal& signal : waiting_) {
        if (signal.sender_has_finished || steady_clock::now() - signal.time < shortest_grace) continue;
        if (!at_rest.contains(signal.sender())) at_rest[signal.sender()] = is_at_rest(signal.sender());
        signal.sender_has_finished = at_rest[signal.sender()];
    }
}

bool SignalQueue::has_due() const {
    if (empty()) return false;
    return waiting_.front().sender_has_finished || steady_clock::now() - waiting_.front().time >= grace;
}

Signal SignalQueue::take_oldest() {
    const Signal signal = waiting_.front();
    waiting_.pop_front();
    // A witness that was slow to wake gets two like signals as one, unless they are real-time ones.
    for (Signal& next : waiting_) {
        if (next.number() != signal.number() || next.sender() != signal.sender() || next.number() >= SIGRTMIN) continue;
        next.receivers.own_group |= signal.receivers.own_group;
        next.receivers.job_group |= signal.receivers.job_group;
    }
    // A round that passes us passes our own group's witness too. Without that one, it was sent to the job's group.
    if (!signal.receivers.self && signal.receivers.own_group) awaited_.push_back(signal);
    return signal;
}

}  // namespace cuguard
