// Follows the tensors in frameworks' pools, for whichever framework's hooks report them.
//
// These functions run under the framework's allocator lock, for every tensor. The usual way through them digests the
// Python stack, looks up two tables and changes a few rows of the board. It writes no record and makes no system call.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "shim/frameworks/brief_lock.hpp"
#include "shim/record/policy.hpp"
#include "tracer/base/settings.hpp"
#include "tracer/state/tensor_book.hpp"

namespace cuguard::shim {

/// PyTorch has a pool for each GPU. XLA has one for each allocator, whose GPU shows when it first asks CUDA for memory.
struct PoolKey {
    PoolKind kind{};
    int device = no_device;
    const void* allocator = nullptr;
};

struct TensorRequest {
    PoolKey pool;
    uint64_t bytes = 0;
    std::optional<uint64_t> reserved;  ///< the pool's size afterwards, if the framework says
    bool is_for_caller = false;        ///< the framework is working for whoever last called note_caller()
};

/// Its functions must be called with_room().
class PoolWatch final : public Policy {
public:
    PoolWatch(Store& store, Tensors detail);

    void granted(Recorder& recorder, const TensorRequest& request, uint64_t address);
    void released(Recorder& recorder, const PoolKey& key, uint64_t address);
    void refused(Recorder& recorder, const TensorRequest& request);

    /// The thread is entering work that the framework does on threads of its own, such as a backward pass. Those have
    /// no Python frames, so their tensors are put down to this thread's line.
    void note_caller(Recorder& recorder, PoolKind kind);

    bool knows(const PoolKey& key);
    /// Gets the board into the file, where that does not happen by itself.
    void save();

    void before_record(Recorder& recorder, Invocation& invocation) override;
    void after_record(Recorder& recorder, const Invocation& invocation) override;

private:
    struct Pool {
        PoolKey key;
        TensorBook book;
        std::map<uint64_t, uint64_t> regions;  ///< their sizes, for a pool that does not say what it has reserved
        Ticks last_grant = 0;                  ///< or a little earlier, if the last few tensors were small
        Ticks next_sample = 0;
        uint64_t sampled_peak = 0;
        uint64_t saved_bytes = 0;
        std::optional<uint64_t> until_recovery;  ///< how much more it must grant for its refusal to count as survived
        uint64_t changes_at_snapshot = 0;
        Ticks snapshot_valid_until = 0;
    };
    struct Caller {
        TensorOrigin origin;
        bool is_new = false;
    };
    using Lock = std::unique_lock<BriefLock>;

    Lock lock() { return {lock_, std::try_to_lock}; }
    bool needs_time(uint64_t bytes) const { return bytes >= MiB || records_each_tensor_ || board_.needs_saving(); }
    Pool* find(const PoolKey& key) const;
    Pool* find_or_add(Recorder& recorder, const PoolKey& key);
    std::optional<TensorOrigin> python_origin(Recorder& recorder, Lock& held);
    std::optional<uint32_t> count_request(Recorder& recorder, Lock& held, Pool& pool, const TensorRequest& request);
    void keep_up(Recorder& recorder, Pool& pool, Ticks now);
    void record_sample(Recorder& recorder, Pool& pool, Ticks now);
    void record_snapshot(Recorder& recorder, Pool& pool, std::optional<uint32_t> refused_site);

    const bool records_each_tensor_;
    const Ticks second_;

    BriefLock lock_;  ///< for the rest
    Board board_;
    Ticks next_save_ = 0;
    std::vector<std::unique_ptr<Pool>> pools_;
    tsl::robin_map<uint64_t, TensorOrigin, Scatter> origins_;  ///< by the digest of a Python stack
    std::array<std::optional<Caller>, static_cast<size_t>(PoolKind::count)> callers_;
};

/// This process's, or null if it records nothing. session.cpp has this.
PoolWatch* current_pool_watch() noexcept;

}  // namespace cuguard::shim
