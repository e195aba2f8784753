#include "tracer/trace/lane.hpp"

#include <sys/mman.h>

#include "tracer/base/system.hpp"
#include "tracer/trace/archive.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard {

using namespace format;

bool Lane::change_chunk(size_t bytes) {
    const Link* fresh = store_.next_chunk(id_, chain_, longest_place + bytes, stop_);
    if (fresh == nullptr) return false;
    link_ = fresh;
    chunk_ = fresh->chunk;
    needs_saving_ = fresh->needs_saving();
    next_ = chunk_->records();
    // A chunk decodes without those before it, which may be dropped.
    pointers_ = {};
    put_place();
    return true;
}

bool Lane::look_up(size_t bytes) noexcept {
    const SignalsDeferred deferred;
    const Undisturbed undisturbed;
    if (is_loose_) return false;
    // The stack lane is written under a lock, which other threads should not have to wait for.
    if (id_ != stack_lane && chunk_ != nullptr) store_.pace();

    const auto room = [&] { return chunk_->capacity() - (next_ - chunk_->records()); };
    const bool can_stay = chunk_ != nullptr && room() >= bytes && !link_->retired;
    if (!can_stay && !change_chunk(bytes)) return false;
    stop_ = next_ + std::min(room(), std::max(bytes, Keeper::bytes_per_turn));
    // The store may have cleared the stop just before that.
    if (link_->retired) stop_ = nullptr;
    return true;
}

void Lane::save() noexcept { link_->save(); }

void Lane::cut_loose() noexcept {
    needs_saving_ = false;
    is_loose_ = true;
    if (chunk_ == nullptr) return;
    const Chunk head = *chunk_;
    void* own = mmap(chunk_, head.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (own != MAP_FAILED) *chunk_ = head;
}

void Lane::put_place() {
    uint8_t* out = next_;
    *out++ = place_tag;
    varint::put(out, time_);
    varint::put(out, place_.thread);
    varint::put(out, varint::zigzag(place_.device));
    varint::put(out, place_.context);
    commit(out);
}

void Lane::move_to(const Place& place) noexcept {
    if (place == place_) return;
    place_ = place;
    // A new chunk starts with the place in any case.
    if (chunk_ != nullptr && reserve(longest_place)) put_place();
}

bool Lane::append(const Call& call) noexcept {
    if (!reserve(longest_call)) return false;
    const uint8_t rare_flags = call.flags & ~Call::layered;
    auto parts = std::min<uint8_t>(call.depth, depth_mask);
    if (call.is(Call::layered)) parts |= has_layered;
    if (rare_flags != 0) parts |= has_flags;
    if (call.status != 0) parts |= has_status;
    if (call.stack != 0) parts |= has_stack;
    if (call.memory.total != 0) parts |= has_memory;

    uint8_t* out = next_;
    put_head(out, call.id, parts, call.start, call.end);
    if (call.depth >= depth_mask) varint::put(out, call.depth);
    if (parts & has_flags) varint::put(out, rare_flags);
    if (parts & has_status) varint::put(out, varint::zigzag(call.status));
    if (parts & has_stack) varint::put(out, call.stack);
    if (parts & has_memory) {
        varint::put(out, call.memory.total);
        varint::put(out, call.memory.free_before + 1);
        varint::put(out, call.memory.free_after + 1);
    }
    const uint64_t* value = call.values.data();
    for (const auto& column : call.info().fields()) put_value(out, column, *value++);
    commit(out);
    return true;
}

bool Lane::append_archived(Tag tag, const auto& value, Ticks time) noexcept try {
    Saver saver;
    const_cast<std::remove_cvref_t<decltype(value)>&>(value).archive(saver);
    if (!reserve(1 + 2 * varint::longest + saver.bytes().size())) return false;
    uint8_t* out = next_;
    *out++ = tag;
    put_time(out, time);
    varint::put(out, saver.bytes().size());
    commit(std::ranges::copy(saver.bytes(), out).out);
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

bool Lane::append(const Note& note, Ticks time) noexcept { return append_archived(note_tag, note, time); }

bool Lane::append(const PoolSample& sample, Ticks time) noexcept { return append_archived(sample_tag, sample, time); }

bool Lane::append(const PoolSnapshot& snapshot, Ticks time) noexcept {
    return append_archived(snapshot_tag, snapshot, time);
}

bool Lane::append(const TensorChange& change, Ticks time) noexcept {
    if (!reserve(longest_tensor)) return false;
    uint8_t* out = next_;
    *out++ = tensor_tag;
    put_time(out, time);
    varint::put(out, change.pool);
    varint::put(out, pointers_.encode(Role::address, change.address));
    varint::put(out, varint::zigzag(change.bytes));
    varint::put(out, change.stack);
    commit(out);
    return true;
}

/// Its time is 0, so that a reader has it before any call.
bool Lane::append(const StackPiece& piece) noexcept { return append_archived(stack_tag, piece, 0); }

}  // namespace cuguard
