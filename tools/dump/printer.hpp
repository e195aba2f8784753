// One of dump's formats.
#pragma once

#include <fmt/format.h>

#include <memory>

#include "tools/common/names.hpp"
#include "tools/common/traces.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {

/// Works out each stack's origin once.
class Origins {
public:
    explicit Origins(std::string (*encode)(const std::string&)) : encode_(encode) {}

    const std::string& of(uint32_t stack, const State& state) {
        const auto [entry, added] = known_.try_emplace(stack);
        if (added && stack != 0) entry.value() = encode_(printable(origin_of(state, state.stack(stack), namer_)));
        return entry->second;
    }
    void clear() { known_.clear(); }

private:
    std::string (*encode_)(const std::string&);
    FrameNamer namer_ = make_namer();
    tsl::robin_map<uint32_t, std::string> known_;
};

/// A tensor's allocation or free, with its pool as that left it.
struct TensorEvent {
    Ticks time = 0;
    TensorChange change;
    PoolKind kind{};
    int device = 0;
    /// Empty if the oldest events were dropped, until the pool's next sample.
    std::optional<uint64_t> allocated;

    bool is_free() const { return change.bytes < 0; }
    uint64_t bytes() const { return is_free() ? -static_cast<uint64_t>(change.bytes) : change.bytes; }
};

class Printer {
public:
    virtual ~Printer() = default;

    /// `state` is as it was just after the program's own call returned. Calls come before those made inside them.
    virtual void call(const Call& call, const State& state) = 0;
    virtual void note(const Note& /*note*/, const State& /*state*/) {}
    virtual void tensor(const TensorEvent& tensor, const State& state) = 0;
    virtual void sample(Ticks /*time*/, const PoolSample& /*sample*/, const State& /*state*/) {}
    virtual void end_process(const Trace& /*trace*/) {}
    virtual void end() {}

    /// Writes out what has gathered, if that is much or `now`.
    void flush(bool now);

protected:
    template <class Format, class... Arguments>
    void print(const Format& format, Arguments&&... arguments) {
        fmt::format_to(fmt::appender(buffer_), format, std::forward<Arguments>(arguments)...);
    }
    void append(std::string_view bytes) { buffer_.append(bytes); }

private:
    fmt::memory_buffer buffer_;
};

std::unique_ptr<Printer> text_printer();
std::unique_ptr<Printer> jsonl_printer();
std::unique_ptr<Printer> perfetto_printer();

}  // namespace cuguard
