// All that a trace says up to some moment. Its size follows live allocations and distinct stacks, not calls.
#pragma once

#include <chrono>

#include "tracer/state/failures.hpp"
#include "tracer/trace/reader.hpp"
#include "tracer/trace/stack_index.hpp"

namespace cuguard {

struct Process {
    format::Header header{};
    fact::Process about;
    fact::Environment environment;  ///< the latest
    /// Set by whoever reads the trace from outside, if the process has gone without recording how.
    bool vanished = false;

    bool ended() const { return header.ending != format::Ending::none || vanished; }
    bool succeeded() const { return header.ending == format::Ending::exited && header.ending_code == 0; }
    bool simulated() const { return about.simulated.has_value(); }
    std::chrono::nanoseconds duration(Ticks ticks) const {
        return std::chrono::nanoseconds(
            static_cast<int64_t>(std::min(static_cast<double>(ticks) * header.tick_ns, 9e18)));
    }
};

/// One kind of thing that cuguard did: the first instance, and how many there were.
struct Intervention {
    fact::Intervention first;
    uint64_t count = 0;
};

class State {
public:
    State() = default;
    /// The state before the reader's first event. Throws InputError.
    explicit State(Reader& reader);

    void apply(const Event& event) {
        last_time = std::max(last_time, event.time);
        if (event.kind != Event::Kind::call) [[unlikely]] {
            return apply_other(event);
        }
        calls += (event.call.flags & (Call::started | Call::in_pool)) == 0 ? 1 : 0;
        ledger.apply(event.call);
        failures.apply(event.call, ledger);
    }

    void apply(const Note& note);
    /// Adds a stack of format 1 to the tree.
    void add_whole_stack(const Stack& stack);

    /// The pools as the board has them, which is at the end of the trace whichever event was applied last. So this is
    /// for a state that has been read to its end. Within the process itself it is empty.
    std::vector<PoolSummary> pools() const;

    /// An empty stack if there is none with this id. Its texts are the state's.
    Stack stack(uint32_t id) const { return stacks.stack(id); }
    /// Empty if unknown.
    std::string_view module_path(uint32_t id) const;

    Process process;
    Ledger ledger;
    Failures failures;
    uint64_t calls = 0;
    uint64_t dropped_calls = 0;  ///< of those, how many are only in the checkpoint
    Ticks last_time = 0;
    StackTree stacks;
    std::map<uint32_t, fact::Module> modules;
    std::map<std::string, uint32_t, std::less<>> cells;  ///< a notebook's latest number for each cell's file
    std::map<int, fact::Device> devices;
    std::map<std::string, Intervention> interventions;
    std::map<std::string, uint64_t> told;  ///< how often the process has printed each cause
    std::vector<fact::BlindSpot> blind_spots;

private:
    void apply_other(const Event& event);

    StackIndex whole_stacks_;
    std::vector<PoolSummary> board_;
};

}  // namespace cuguard
