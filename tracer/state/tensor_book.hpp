// Sums up one pool's tensors as they come and go, on the board.
#pragma once

#include <tsl/robin_map.h>

#include "tracer/base/scatter.hpp"
#include "tracer/state/statement.hpp"
#include "tracer/trace/board.hpp"

namespace cuguard {

/// Not thread-safe. Whatever adds to it may throw bad_alloc.
class TensorBook {
public:
    struct Tensor {
        uint64_t bytes = 0;
        uint32_t site = 0;
    };

    TensorBook(Board& board, uint32_t id, PoolKind kind, int device);

    /// The site of the origin's tensors, which is added if it is new.
    uint32_t site_of(const TensorOrigin& origin);
    uint32_t stack_of(uint32_t site) const { return static_cast<uint32_t>(rows_.sites[site]->stack); }

    /// Whether a request shows that its statement has begun anew. That is so if the thread has come from another
    /// statement, or if the statement's first allocation has come again from the same `layer()`, which is seldom
    /// called.
    bool starts_anew(uint32_t site, bool comes_from_elsewhere, auto layer) {
        Steps& steps = steps_[rows_.sites[site]->statement];
        if (!comes_from_elsewhere) return site == steps.first_site && layer() == steps.first_layer;
        steps.first_site = site;
        steps.first_layer = layer();
        return true;
    }

    /// Counts a request, whether or not it is then granted. A step begins only if something has been freed since the
    /// last one began: a loop that only allocates has no steps.
    void request(uint32_t site, uint64_t bytes, bool statement_starts_anew) {
        const auto statement = static_cast<uint32_t>(rows_.sites[site]->statement);
        if (statement_starts_anew && steps_[statement].frees_before != frees_) begin_step(statement);
        steps_[statement].taken += bytes;
    }

    void grant(uint64_t address, uint32_t site, uint64_t bytes, uint64_t reserved, Ticks now);
    /// Empty if there is no such tensor.
    std::optional<Tensor> release(uint64_t address);
    void set_reserved(uint64_t bytes);

    const PoolRow& totals() const { return *rows_.totals; }
    uint32_t id() const { return rows_.id; }
    /// Rises with every change.
    uint64_t changes() const { return totals().grants + frees_; }

    PoolSnapshot snapshot() const;
    /// How much more the site's statement has asked for in this step than in the last.
    uint64_t surge_at(uint32_t site) const;
    /// Also begins the next sample's stretch of time.
    PoolSample take_sample();

private:
    /// What is kept of a statement besides its row.
    struct Steps {
        uint32_t first_site = UINT32_MAX;
        uint64_t first_layer = 0;
        uint64_t frees_before = UINT64_MAX;  ///< the pool's count when this step began
        uint64_t taken = 0;                  ///< in this step
        uint64_t begun = 0;
    };
    struct Line {
        uint32_t stack = 0;
        uint64_t bytes = 0;
    };
    using Index = tsl::robin_map<uint64_t, uint32_t, Scatter>;

    uint32_t add_site(const TensorOrigin& origin);
    SiteRow& change(uint32_t site);
    void begin_step(uint32_t statement);
    std::vector<uint64_t> layout() const;

    Board& board_;
    PoolRows rows_;
    tsl::robin_map<uint64_t, Tensor, Scatter> tensors_;  ///< by address
    uint64_t frees_ = 0;
    uint64_t highest_ = 0;  ///< since the last sample

    Index sites_by_stack_;
    Index statements_by_digest_;
    Index lines_by_digest_;
    std::vector<Steps> steps_;  ///< by statement
    std::vector<Line> lines_;
    std::vector<uint32_t> line_of_;  ///< by site
};

}  // namespace cuguard
