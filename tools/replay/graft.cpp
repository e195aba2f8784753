#include "tools/replay/graft.hpp"

#include <cstdio>

namespace cuguard::replaying {
namespace {

void take_identity(State& state, const State& recorded, bool stopped) {
    Process& process = state.process;
    process.header.pid = recorded.process.header.pid;
    const bool succeeded = recorded.process.succeeded() && !stopped;
    // A failure counts as recovered if the program was known to live with it.
    process.header.ending = format::Ending::exited;
    process.header.ending_code = succeeded ? 0 : 1;
    process.environment = recorded.process.environment;
    process.about.program = recorded.process.about.program;
    process.about.script = recorded.process.about.script;
    process.about.rank = recorded.process.about.rank;
    state.stacks = recorded.stacks;
    state.modules = recorded.modules;
    state.cells = recorded.cells;
    // Without stacks, a framework is known only from having been loaded.
    const auto probed =
        std::ranges::find_if(recorded.failures.list, [](const Failure& f) { return f.evidence.probe.has_value(); });
    if (probed == recorded.failures.list.end()) return;
    for (Failure& failure : state.failures.list) failure.evidence.frameworks = probed->evidence.frameworks;
}

/// A replay has the blocks of a pool, but not the pool. Where a recorded failure comes back, what was known of the pool
/// goes with it, or its cause would contradict the recording's.
void take_pools(Failures& replayed, const Failures& recorded) {
    for (Failure& failure : replayed.list) {
        const Failure* original = recorded.find_call(failure.call.id, failure.call.status);
        if (original == nullptr) continue;
        failure.absorbed = original->absorbed;
        const bool has_same_blocks = failure.gpu.own_bytes == original->gpu.own_bytes;
        if (has_same_blocks) failure.pools = original->pools;
    }
}

}  // namespace

Trace graft(const std::string& path, const std::string& stack_log, const Trace& recorded, bool stopped) {
    const TraceFile file(path);
    Reader reader(file);
    if (reader.header().abandoned != 0) {
        throw InputError("the replay could not write its own trace: " +
                         error_text(static_cast<int>(reader.header().abandoned)));
    }
    Trace trace{path, State(reader)};
    const std::unique_ptr<FILE, int (*)(FILE*)> log(fopen(stack_log.c_str(), "re"), fclose);
    // The log counts from the first call.
    const bool aligned = log && trace.state.dropped_calls == 0;
    const auto next_stack = [&] {
        uint32_t stack = 0;
        return aligned && fread_unlocked(&stack, sizeof stack, 1, log.get()) == 1 ? stack : 0;
    };
    uint32_t stack = next_stack();
    Event changed{.kind = Event::Kind::call};
    while (const Event* event = reader.next()) {
        if (event->kind != Event::Kind::call) {
            trace.state.apply(*event);
            continue;
        }
        const Effect effect = event->call.info().effect;
        const bool logged = effect == Effect::allocate || effect == Effect::create;
        changed.time = event->time;
        changed.call = event->call;
        changed.call.stack = logged ? stack : 0;
        trace.state.apply(changed);
        if (logged && changed.call.depth == 0 && !changed.call.is(Call::started)) stack = next_stack();
    }
    take_identity(trace.state, recorded.state, stopped);
    if (!stopped) take_pools(trace.state.failures, recorded.state.failures);
    return trace;
}

}  // namespace cuguard::replaying
