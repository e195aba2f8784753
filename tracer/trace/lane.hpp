// Appends one thread's records to a trace. An append takes no lock and on most file systems makes no system call, but
// every few KiB the lane looks up from its writing, to change chunk or to take its turn at the store's housekeeping.
#pragma once

#include "tracer/trace/format.hpp"
#include "tracer/trace/pools.hpp"
#include "tracer/trace/stack_tree.hpp"

namespace cuguard {

class Store;
struct Chain;
struct Link;

class Lane {
public:
    Lane(Store& store, uint32_t id) : store_(store), id_(id) {}

    /// Sets the thread and context of the records that follow.
    void move_to(const Place& place) noexcept;
    const Place& place() const { return place_; }

    /// Each of these drops the record, and returns false, if no memory at all can be had for it.
    bool append(const Call& call) noexcept;
    bool append(const Note& note, Ticks time) noexcept;
    bool append(const StackPiece& piece) noexcept;
    bool append(const PoolSample& sample, Ticks time) noexcept;
    bool append(const PoolSnapshot& snapshot, Ticks time) noexcept;
    bool append(const TensorChange& change, Ticks time) noexcept;

    /// For a child that was forked in the middle of a record. What is written from now on goes nowhere.
    void cut_loose() noexcept;

    /// The same record as append(Call) writes for a call that succeeded, with the row known at compile time.
    template <CallId id>
    void append_success(uint8_t parts, Ticks start, Ticks end, uint32_t stack, const uint64_t* values) noexcept {
        if (!reserve(format::longest_call)) [[unlikely]] {
            return;
        }
        uint8_t* out = next_;
        put_head(out, id, stack != 0 ? parts | format::has_stack : parts, start, end);
        if (stack != 0) varint::put(out, stack);
        [&]<size_t... i>(std::index_sequence<i...>) {
            (put_value(out, info(id).columns[i], values[i]), ...);
        }(std::make_index_sequence<info(id).field_count>{});
        commit(out);
    }

private:
    bool reserve(size_t bytes) {
        const auto stop = reinterpret_cast<uintptr_t>(stop_.load(std::memory_order_relaxed));
        return reinterpret_cast<uintptr_t>(next_) + bytes <= stop || look_up(bytes);
    }
    bool look_up(size_t bytes) noexcept;
    bool change_chunk(size_t bytes);
    void put_place();
    bool append_archived(format::Tag tag, const auto& value, Ticks time) noexcept;

    /// Times never fall within a lane, even if the thread moves to a core whose clock lags.
    void put_time(uint8_t*& out, Ticks time) {
        time = std::max(time, time_);
        varint::put(out, time - std::exchange(time_, time));
    }

    void put_head(uint8_t*& out, CallId id, uint8_t parts, Ticks start, Ticks end) {
        *out++ = static_cast<uint8_t>(id);
        *out++ = parts;
        put_time(out, end);
        varint::put(out, end > start ? end - start : 0);
    }

    [[gnu::always_inline]] void put_value(uint8_t*& out, const CallInfo::Column& column, uint64_t value) {
        if (column.encoding == Encoding::pointer) value = pointers_.encode(column.role, value);
        if (column.encoding == Encoding::integer) value = varint::zigzag(static_cast<int32_t>(value));
        varint::put(out, value);
    }

    void commit(uint8_t* end) {
        next_ = end;
        format::publish(chunk_->used, static_cast<uint32_t>(end - chunk_->records()));
        if (needs_saving_) [[unlikely]] {
            save();
        }
    }
    void save() noexcept;

    uint8_t* next_ = nullptr;
    std::atomic<uint8_t*> stop_ = nullptr;  ///< where look_up() is next due
    format::Chunk* chunk_ = nullptr;
    bool needs_saving_ = false;
    bool is_loose_ = false;
    Ticks time_ = 0;
    format::PointerHistory pointers_;
    Place place_;
    Store& store_;
    uint32_t id_;
    Chain* chain_ = nullptr;
    const Link* link_ = nullptr;
};

}  // namespace cuguard
