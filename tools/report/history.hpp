// A process's memory over time and its calls, cut down to what a page can show.
#pragma once

#include "tools/common/traces.hpp"
#include "tools/report/series.hpp"
#include "tools/report/tensor_history.hpp"

namespace cuguard {

/// One GPU's memory, from this time until the next point's.
struct Point {
    Ticks time = 0;
    uint64_t live = 0;    ///< all allocations
    uint64_t inside = 0;  ///< of those, the ones that libraries made inside creates
    uint64_t hidden = 0;  ///< what handles cost beyond that
    uint64_t rest = 0;    ///< the ledger's remainder
    uint64_t pooled = 0;  ///< of all allocations, the blocks of the pools that were seen

    auto level() const { return std::tie(live, hidden, inside, rest); }
};

class History final : public Observer {
public:
    struct Budget {
        size_t stretches;  ///< for each GPU, by time and again by count
        size_t calls;
    };
    struct Entry {
        Call call;
        uint64_t live = 0;  ///< on all GPUs, afterwards
    };

    /// Reads `trace` again, now knowing its length, its peaks and its failures.
    History(const Trace& trace, Budget budget, const FrameNamer& namer, const OnRead& on_read);

    Ticks start = 0;
    std::map<int, Series<Point>> gpus;
    TensorHistory tensors;
    /// By start. If they are too many: the first, the last, those that set a peak, failures and creates.
    std::vector<Entry> calls;
    std::vector<std::pair<Ticks, fact::Intervention>> interventions;

private:
    void begin(const State& state) override;
    void see(const Event& event, const State& state) override;
    void sample(Ticks time, const Ledger& ledger, bool libraries_changed);
    void keep_refusal(Call refusal, const State& state);
    void sort_new_sites(const Ledger& ledger);
    uint64_t pooled_on(int device, const Ledger& ledger) const;
    bool is_kept(const Call& call, uint64_t number);

    const State& whole_;
    Budget budget_;
    uint64_t skipped_ = 0;  ///< calls before the first that was read
    size_t failures_ = 0;
    size_t refusals_ = 0;
    size_t creates_ = 0;
    std::vector<Ticks> landmarks_;
    std::vector<uint32_t> library_sites_;
    std::vector<PoolSummary> pools_;
    std::vector<uint32_t> pool_sites_;
    size_t sites_seen_ = 0;
    std::vector<Point> latest_;  ///< by GPU
};

}  // namespace cuguard
