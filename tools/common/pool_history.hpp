// What a report needs of the pools' past, which a state does not keep: a short timeline of each, and how the rest of
// the card stood when a pool's tensors were at their peak.
#pragma once

#include "tracer/state/state.hpp"

namespace cuguard {

/// A pool's samples, merged by time so that their number stays small however long the run is.
class PoolCourse {
public:
    /// The last sample of a stretch of time. Its `highest` is that of the whole stretch.
    struct Stretch {
        Ticks time = 0;
        PoolSample sample;
        uint64_t most_reserved = 0;  ///< in the stretch, as far as the samples and the peak show
    };

    void add(Ticks time, const PoolSample& sample);
    /// Ends with the board, which is later than any sample.
    void finish(Ticks time, const PoolSummary& pool);

    const std::vector<Stretch>& stretches() const { return stretches_; }
    /// The same in `count` stretches at most.
    std::vector<Stretch> coarser(size_t count) const;

private:
    std::vector<Stretch> stretches_;
    Ticks began_ = 0;
    Ticks width_ = 1;
};

/// A GPU at the moment when its fullest pool had most allocated.
struct CardAtPeak {
    std::vector<Holding> holdings;
    uint64_t remainder = 0;           ///< as in Gpu
    std::vector<PoolSample> samples;  ///< the latest of each pool on it
};

class PoolHistory {
public:
    /// Before the first event.
    void begin(const State& state);
    /// Before the state takes the event in.
    void see(const Event& event, const State& state) {
        if (event.time > next_peak_) [[unlikely]] {
            note_peaks(event.time, state);
        }
        if (event.kind != Event::Kind::call) [[unlikely]] {
            see_other(event);
        }
    }
    void finish(const State& state);

    std::map<uint32_t, PoolCourse> courses;  ///< by pool
    /// By GPU. One is missing if the calls of that time were dropped.
    std::map<int, CardAtPeak> peaks;
    uint64_t events = 0;  ///< samples, and changes of single tensors

private:
    void see_other(const Event& event);
    void note_peaks(Ticks before, const State& state);

    std::multimap<Ticks, int> awaited_peaks_;  ///< their GPUs
    Ticks next_peak_ = UINT64_MAX;
};

/// Of the pools on `device`, the one whose tensors took most at their peak. Null if none has had a tensor.
const PoolSummary* fullest_pool(std::span<const PoolSummary> pools, int device);

}  // namespace cuguard
