// The tensors on each GPU over time, by line.
//
// It follows the pools' samples and, under `--tensors all`, each tensor between them. The board adds two points that
// are exact in either case: each pool's peak, and its end.
#pragma once

#include "tools/common/traces.hpp"
#include "tools/report/series.hpp"

namespace cuguard {

/// The tensors of one pool, or of all on a GPU, from this time until the next point's.
struct TensorPoint {
    static constexpr size_t most_lines = 5;

    Ticks time = 0;
    uint64_t allocated = 0;
    uint64_t highest = 0;                      ///< since the point before
    std::array<uint64_t, most_lines> lines{};  ///< of `allocated`, what each of the GPU's chosen lines holds

    uint64_t level() const { return allocated; }
};

class TensorHistory {
public:
    struct Card {
        std::vector<std::string> lines;  ///< those that held most, at the peak or the end
        Series<TensorPoint> series{1, 0};
        uint64_t peak = 0;  ///< of its fullest pool
        Ticks peak_time = 0;
    };

    /// `trace` has been read once already.
    TensorHistory(const Trace& trace, size_t stretches, const FrameNamer& namer);

    void begin(Ticks start);
    void see(const Event& event);
    void finish();

    /// The last moment that is known. A peak may come after the last event.
    Ticks end() const { return end_; }

    std::map<int, Card> gpus;

private:
    struct Pool {
        PoolSummary summary;
        TensorPoint now;
        bool awaits_peak = false;
        tsl::robin_map<uint32_t, size_t> line_by_stack;
    };

    void choose_lines(int device, Card& card) const;
    void add_to_line(Pool& pool, uint32_t stack, int64_t bytes);
    void take_sample(Ticks time, const PoolSample& sample);
    void take_change(Ticks time, const TensorChange& change);
    void take_board(Ticks time, Pool& pool, Tally TensorSite::* moment);
    void pass_peaks(Ticks before);
    void add_point(Ticks time, const Pool& changed);

    const Trace& trace_;
    size_t stretches_;
    const FrameNamer& namer_;
    Ticks end_;
    std::vector<Pool> pools_;  ///< by id
};

}  // namespace cuguard
