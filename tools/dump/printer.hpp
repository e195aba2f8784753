// One of dump's formats.
#pragma once

#include <fmt/format.h>

#include <memory>

#include "tools/traces.hpp"

namespace cuguard {

class Printer {
public:
    virtual ~Printer() = default;

    /// `state` is as it was just after the program's own call returned. Calls come before those made inside them.
    virtual void call(const Call& call, const State& state) = 0;
    virtual void note(const Note& /*note*/, const State& /*state*/) {}
    virtual void end_process(const Trace& /*trace*/) {}
    virtual void end() {}

    /// Writes out what has gathered, if that is much or `now`.
    void flush(bool now);

protected:
    template <class Format, class... Arguments>
    void print(const Format& format, Arguments&&... arguments) {
        fmt::format_to(fmt::appender(buffer_), format, std::forward<Arguments>(arguments)...);
    }

private:
    fmt::memory_buffer buffer_;
};

std::unique_ptr<Printer> text_printer();
std::unique_ptr<Printer> jsonl_printer();

}  // namespace cuguard
