#include "tracer/trace/lane.hpp"

#include "tracer/trace/archive.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard {

using namespace format;

bool Lane::change_chunk(size_t bytes) noexcept {
    Chunk* fresh = store_.exchange_chunk(id_, chunk_, longest_place + bytes);
    if (fresh == nullptr) return false;
    chunk_ = fresh;
    next_ = chunk_->records();
    limit_ = next_ + chunk_->capacity();
    // A chunk decodes without those before it, which may be dropped.
    pointers_ = {};
    put_place();
    return true;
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
    if (static_cast<size_t>(limit_ - next_) >= longest_place) {
        put_place();
    } else {
        limit_ = next_;
    }
}

void Lane::append(const Call& call) noexcept {
    if (!reserve(longest_call)) return;
    const uint8_t rare_flags = call.flags & ~Call::layered;
    const auto parts =
        static_cast<uint8_t>(std::min<uint8_t>(call.depth, depth_mask) | (call.is(Call::layered) ? has_layered : 0) |
                             (rare_flags ? has_flags : 0) | (call.status ? has_status : 0) |
                             (call.stack ? has_stack : 0) | (call.memory.total ? has_memory : 0));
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
}

void Lane::append_archived(Tag tag, const auto& value, Ticks time) noexcept try {
    Saver saver;
    const_cast<std::remove_cvref_t<decltype(value)>&>(value).archive(saver);
    if (!reserve(1 + 2 * varint::longest + saver.bytes().size())) return;
    uint8_t* out = next_;
    *out++ = tag;
    put_time(out, time);
    varint::put(out, saver.bytes().size());
    commit(std::ranges::copy(saver.bytes(), out).out);
} catch (const std::bad_alloc&) {
    return;
}

void Lane::append(const Note& note, Ticks time) noexcept { append_archived(note_tag, note, time); }
void Lane::append(const Stack& stack, Ticks time) noexcept { append_archived(stack_tag, stack, time); }

}  // namespace cuguard
