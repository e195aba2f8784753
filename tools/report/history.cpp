#include "tools/report/history.hpp"

namespace cuguard {

namespace {

uint64_t held_by(std::span<const uint32_t> sites, int device, const Ledger& ledger) {
    uint64_t bytes = 0;
    for (const uint32_t index : sites) {
        if (ledger.sites[index].device == device) bytes += ledger.sites[index].live.bytes;
    }
    return bytes;
}

}  // namespace

History::History(const Trace& trace, Budget budget, const FrameNamer& namer, const OnRead& on_read)
    : tensors(trace, budget.stretches, namer), whole_(trace.state), budget_(budget), pools_(whole_.pools()) {
    for (const Gpu& gpu : whole_.ledger.gpus) landmarks_.push_back(gpu.peak_time);
    for (const Failure& failure : whole_.failures.list) landmarks_.push_back(failure.call.end);
    std::ranges::sort(landmarks_);

    load_trace(trace.path, this, on_read);
    for (auto& [device, series] : gpus) series.flush();
    tensors.finish();
    for (const auto& [thread, creates] : whole_.ledger.open_creates) {
        for (const Call& call : creates) calls.push_back({call, whole_.ledger.live_bytes});
    }
    std::ranges::stable_sort(calls, {},
                             [](const Entry& entry) { return std::pair(entry.call.start, entry.call.depth); });
}

void History::begin(const State& state) {
    start = state.last_time;
    skipped_ = state.calls;
    gpus.clear();
    calls.clear();
    interventions.clear();
    library_sites_.clear();
    pool_sites_.clear();
    tensors.begin(start);
    latest_.clear();
    failures_ = refusals_ = creates_ = sites_seen_ = 0;
    sample(start, state.ledger, true);
}

void History::see(const Event& event, const State& state) {
    // A running process has gone on since the rest of the page was worked out.
    if (state.calls > whole_.calls) return;
    tensors.see(event);
    if (event.kind == Event::Kind::note) {
        const auto intervention = from_note<fact::Intervention>(event.note);
        if (intervention && interventions.size() < budget_.calls / 16)
            interventions.emplace_back(event.time, *intervention);
        sample(event.time, state.ledger, true);
    }
    const Call& call = event.call;
    if (event.kind != Event::Kind::call || call.is(Call::started)) return;
    if (call.is(Call::in_pool)) return keep_refusal(call, state);
    if (!call.is(Call::layered)) sample(call.end, state.ledger, call.depth > 0 || call.info().space == Space::none);
    if (is_kept(call, state.calls)) calls.push_back({call, state.ledger.live_bytes});
}

/// A refusal takes no time. Its `start` is only when the pool last granted something.
void History::keep_refusal(Call refusal, const State& state) {
    const bool is_landmark = std::ranges::binary_search(landmarks_, refusal.end);
    if (!is_landmark && refusals_++ >= budget_.calls / 16) return;
    refusal.start = refusal.end;
    calls.push_back({refusal, state.ledger.live_bytes});
}

void History::sort_new_sites(const Ledger& ledger) {
    for (; sites_seen_ < ledger.sites.size(); ++sites_seen_) {
        const Site& site = ledger.sites[sites_seen_];
        const auto is_its_block = [&](const PoolSummary& pool) {
            return pool.device == site.device && is_stack_of_pool(whole_, whole_.stack(site.stack), pool.kind);
        };
        if (site.handles) continue;
        if (!site.is_programs_own()) {
            library_sites_.push_back(static_cast<uint32_t>(sites_seen_));
        } else if (std::ranges::any_of(pools_, is_its_block)) {
            pool_sites_.push_back(static_cast<uint32_t>(sites_seen_));
        }
    }
}

/// A stack may not tell a pool's block from another allocation, but no pool was ever larger than its own figure.
uint64_t History::pooled_on(int device, const Ledger& ledger) const {
    uint64_t most = 0;
    for (const PoolSummary& pool : pools_) {
        if (pool.device == device) most += pool.peak_reserved;
    }
    return std::min(held_by(pool_sites_, device, ledger), most);
}

void History::sample(Ticks time, const Ledger& ledger, bool libraries_changed) {
    sort_new_sites(ledger);
    latest_.resize(ledger.gpus.size());
    for (int device = 0; static_cast<size_t>(device) < latest_.size(); ++device) {
        const Gpu& gpu = ledger.gpus[device];
        Point point{time, gpu.live_bytes, latest_[device].inside, gpu.hidden_handle_bytes, gpu.remainder};
        if (libraries_changed || point.inside > point.live) point.inside = held_by(library_sites_, device, ledger);
        if (point.level() == latest_[device].level()) continue;
        point.pooled = pooled_on(device, ledger);
        latest_[device] = point;
        auto series = gpus.find(device);
        if (series == gpus.end()) {
            const uint64_t each = (whole_.calls - skipped_) / budget_.stretches + 1;
            series = gpus.try_emplace(device, each, (whole_.last_time - start) / budget_.stretches).first;
        }
        series->second.add(point);
    }
}

bool History::is_kept(const Call& call, uint64_t number) {
    const size_t quarter = budget_.calls / 4;
    if (whole_.calls - skipped_ <= budget_.calls || number - skipped_ <= quarter || whole_.calls - number < quarter)
        return true;
    if (std::ranges::binary_search(landmarks_, call.end)) return true;
    if (call.status != 0) return failures_++ < quarter;
    return (call.info().effect == Effect::create || call.info().makes_context()) && creates_++ < quarter;
}

}  // namespace cuguard
