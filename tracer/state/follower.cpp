#include "tracer/state/follower.hpp"

#include <thread>

namespace cuguard {
namespace {

using namespace std::chrono_literals;

/// A record takes at least four bytes, so a step reads at least twice what a writer adds between two turns.
constexpr size_t events_per_step = Keeper::bytes_per_turn / 2;
/// A failure copies what each site holds. So many sites take about as long as one plain event.
constexpr size_t sites_per_event = 16;

/// How a writer waits for its turn when the trace is about to outgrow its limit.
constexpr auto pause = 50us;
constexpr int most_pauses = 10;

}  // namespace

Follower::Follower(Store& store) : store_(store), reader_(store) { store.set_keeper(*this); }

std::unique_lock<Mutex> Follower::catch_up() {
    stay_close();
    const Ticks horizon = reader_.horizon();
    for (;;) {
        std::unique_lock lock(mutex_);
        if (!step(horizon)) continue;
        state_.process.header = store_.header();
        return lock;
    }
}

void Follower::take_turn() noexcept try {
    if (store_.pressure() == Pressure::none && !stays_close_.load(std::memory_order_relaxed)) return;
    for (int pauses = 0; !mutex_.try_lock(); ++pauses) {
        if (store_.pressure() != Pressure::urgent || pauses == most_pauses) return;
        std::this_thread::sleep_for(pause);
    }
    const std::lock_guard lock(mutex_, std::adopt_lock);
    step(reader_.horizon());
} catch (const std::exception&) {
    return;
}

/// Returns whether the horizon has been reached.
bool Follower::step(Ticks horizon) {
    const bool caught_up = read_some(horizon);
    save_some();
    return caught_up;
}

bool Follower::read_some(Ticks horizon) {
    reader_.begin_pass();
    for (size_t work = 0; work < events_per_step; ++work) {
        const Event* event = reader_.next(horizon);
        if (event == nullptr) return true;
        state_.apply(*event);
        if (event->kind == Event::Kind::call && event->call.status != 0) [[unlikely]] {
            work += state_.ledger.sites.size() / sites_per_event;
        }
    }
    return false;
}

uint64_t Follower::expected_checkpoint_bytes() const {
    uint64_t bytes = std::max(summary_bytes_, state_.ledger.sites.size() * CheckpointWriter::site_bytes) + KiB;
    for (const Allocations& table : state_.ledger.allocations)
        bytes += table.size() * CheckpointWriter::allocation_bytes;
    return bytes;
}

void Follower::save_some() {
    const uint64_t stretch = store_.expect_checkpoint(expected_checkpoint_bytes());
    if (!checkpoint_) {
        if (reader_.progress() - progress_at_checkpoint_ < stretch) return;
        progress_at_checkpoint_ = reader_.progress();
        store_.begin_checkpoint(reader_.positions());
        summary_bytes_ = checkpoint_.emplace(state_).summary_bytes();
    }
    const bool whole = checkpoint_->step();
    store_.add_to_checkpoint(checkpoint_->output());
    checkpoint_->clear_output();
    if (!whole) return;
    checkpoint_.reset();
    store_.end_checkpoint();
}

}  // namespace cuguard
