#include "tools/report/history.hpp"

namespace cuguard {

void Series::add(const Point& point) {
    if (count_ == most_points_ || point.time - began_ > longest_) flush();
    last_ = {point, count_};
    if (count_++ == 0) {
        began_ = point.time;
        high_ = low_ = last_;
    }
    if (point.level() > high_.point.level()) high_ = last_;
    if (point.level() < low_.point.level()) low_ = last_;
}

void Series::flush() {
    if (count_ == 0) return;
    const auto [earlier, later] = std::ranges::minmax(high_, low_, {}, &Numbered::number);
    const size_t had = points.size();
    points.push_back(earlier.point);
    if (later.number != earlier.number) points.push_back(later.point);
    if (last_.number != later.number) points.push_back(last_.point);
    thinned |= points.size() - had < std::exchange(count_, 0);
}

History::History(const Trace& trace, Budget budget, const OnRead& on_read) : whole_(trace.state), budget_(budget) {
    for (const Gpu& gpu : whole_.ledger.gpus) landmarks_.push_back(gpu.peak_time);
    for (const Failure& failure : whole_.failures.list) landmarks_.push_back(failure.call.end);
    std::ranges::sort(landmarks_);

    load_trace(trace.path, this, on_read);
    for (auto& [device, series] : gpus) series.flush();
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
    latest_.clear();
    failures_ = creates_ = sites_seen_ = 0;
    sample(start, state.ledger, true);
}

void History::see(const Event& event, const State& state) {
    // A running process has gone on since the rest of the page was worked out.
    if (state.calls > whole_.calls) return;
    if (event.kind == Event::Kind::note) {
        const auto intervention = from_note<fact::Intervention>(event.note);
        if (intervention && interventions.size() < budget_.calls / 16)
            interventions.emplace_back(event.time, *intervention);
        sample(event.time, state.ledger, true);
    }
    const Call& call = event.call;
    if (event.kind != Event::Kind::call || call.is(Call::started)) return;
    if (!call.is(Call::layered)) sample(call.end, state.ledger, call.depth > 0 || call.info().space == Space::none);
    if (is_kept(call, state.calls)) calls.push_back({call, state.ledger.live_bytes});
}

void History::sample(Ticks time, const Ledger& ledger, bool libraries_changed) {
    for (; sites_seen_ < ledger.sites.size(); ++sites_seen_) {
        const Site& site = ledger.sites[sites_seen_];
        if (!site.handles && !site.is_programs_own()) library_sites_.push_back(static_cast<uint32_t>(sites_seen_));
    }
    latest_.resize(ledger.gpus.size());
    for (int device = 0; static_cast<size_t>(device) < latest_.size(); ++device) {
        const Gpu& gpu = ledger.gpus[device];
        Point point{time, gpu.live_bytes, latest_[device].inside, gpu.hidden_handle_bytes, gpu.remainder};
        if (libraries_changed || point.inside > point.live) {
            point.inside = 0;
            for (const uint32_t index : library_sites_)
                point.inside += ledger.sites[index].device == device ? ledger.sites[index].live.bytes : 0;
        }
        if (point.level() == latest_[device].level()) continue;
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
