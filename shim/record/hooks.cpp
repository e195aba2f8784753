// The hook of each row of calls.def. It is compiled without exceptions: see interpose/own_work.hpp.
//
// A hook has two paths. An allocation, a free, a map or an unmap that succeeds needs only to be recorded, and
// Hook::call does all of that inline. Any other call takes the slow path, where its arguments lose their types, and the
// steps in invocation.cpp apply. Both write the same record.
#include <tuple>

#include "shim/interpose/entry.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/record/invocation.hpp"
#include "shim/record/recorder.hpp"

namespace cuguard::shim {
namespace {

constexpr int nccl_in_progress = 7;

/// A longjmp or an exception may have left an earlier call, or work of our own, unfinished.
[[gnu::noinline, gnu::cold]] void forget_if_abandoned(Thread& thread, const void* frame) {
    if (has_left(in_own_work ? own_work_frame : thread.outermost_frame, frame)) thread.abandon_work();
}

/// Whether to leave the call alone: it is our own; or it comes from a signal handler that has interrupted a hook; or it
/// is the call in progress, on its way through a stub or a dispatcher to the library that does the work.
[[gnu::always_inline]] inline bool passes_through(Thread& thread, CallId id, const void* frame) {
    if (in_own_work || (thread.nesting.depth > 0 && frame >= thread.outermost_frame)) [[unlikely]] {
        forget_if_abandoned(thread, frame);
        if (in_own_work) return true;
    }
    if (thread.nesting.depth == 0) thread.outermost_frame = frame;
    return thread.nesting.id == id || thread.nesting.depth >= Nesting::writing - 1;
}

/// Keeps a signal handler's calls out of the lane, until the nesting is next set.
[[gnu::always_inline]] inline void begin_writing(Thread& thread) {
    thread.nesting.depth = Nesting::writing;
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

[[gnu::always_inline]] inline void end_writing(Thread& thread, const Nesting& nesting) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    thread.nesting = nesting;
}

[[gnu::always_inline]] inline Nesting inside(const Nesting& outer, CallId id, Effect effect) {
    return {static_cast<uint8_t>(outer.depth + 1),
            id,
            effect,
            outer.in_create || effect == Effect::create,
            outer.in_collective || info(id).api == Api::nccl,
            outer.injected};
}

constexpr bool is_layered(const Nesting& outer, Effect effect) {
    return outer.depth > 0 && outer.effect == effect && effect != Effect::create && effect != Effect::destroy;
}

constexpr QuickCalls quick_kind(Effect effect) {
    if (effect == Effect::allocate) return quick_allocations;
    if (effect == Effect::free || effect == Effect::map || effect == Effect::unmap) return quick_releases;
    return no_quick_calls;
}

/// Whether a call of a frequent kind needs only to be recorded, and there is stack enough to do that here.
[[gnu::always_inline]] inline bool is_plain(const Thread& thread, QuickCalls kind, const void* frame) {
    const Nesting& outer = thread.nesting;
    return (*thread.quick & kind) != 0 && outer.depth < format::depth_mask && !outer.injected &&
           roomy_stack.contains(frame);
}

/// A call with its arguments, whatever their types.
struct Attempt {
    const void* arguments;
    int (*make)(const void* arguments);
    void (*read)(const void* arguments, bool succeeded, uint64_t* values);
};

Invocation invocation_of(CallId id, const Nesting& outer, const void* caller) {
    uint8_t flags = 0;
    if (is_layered(outer, info(id).effect)) flags |= Call::layered;
    if (outer.injected) flags |= Call::injected;
    return {.call = {.id = id, .flags = flags, .depth = outer.depth}, .caller = caller, .outer = outer};
}

/// Takes over once the first attempt has been made or refused.
int conclude(Invocation& invocation, const Attempt& attempt) {
    Call& call = invocation.call;
    if (call.info().api == Api::nccl && call.status == nccl_in_progress) {
        call.status = 0;
        call.flags |= Call::pending;
    }
    attempt.read(attempt.arguments, call.status == 0, call.values.data());
    while (call.status != 0 && should_retry(invocation)) {
        call.status = attempt.make(attempt.arguments);
        attempt.read(attempt.arguments, call.status == 0, call.values.data());
    }
    this_thread.nesting = invocation.outer;
    after_call(invocation);
    return call.is(Call::pending) ? nccl_in_progress : call.status;
}

int call_slowly(Invocation& invocation, const Attempt& attempt) {
    Call& call = invocation.call;
    attempt.read(attempt.arguments, false, call.values.data());
    if (!before_call(invocation)) return attempt.make(attempt.arguments);
    this_thread.nesting = inside(invocation.outer, call.id, call.info().effect);
    if (call.status == 0) call.status = attempt.make(attempt.arguments);
    return conclude(invocation, attempt);
}

template <CallId id, class Signature = SignatureOf<id>>
struct Hook;

template <CallId id, class... Parameters>
struct Hook<id, parameters::Signature<Parameters...>> {
    using Signature = SignatureOf<id>;
    static constexpr Effect effect = info(id).effect;

    struct Arguments {
        typename Signature::Function real;
        std::tuple<typename Parameters::Abi...> values;

        static int make(const void* self) {
            return std::apply(static_cast<const Arguments*>(self)->real, static_cast<const Arguments*>(self)->values);
        }
        static void read(const void* self, bool succeeded, uint64_t* into) {
            std::apply([&](const auto&... each) { Signature::read(succeeded, into, each...); },
                       static_cast<const Arguments*>(self)->values);
        }
        Attempt attempt() const { return {this, make, read}; }
    };

    [[gnu::noinline, gnu::cold]] static int slowly(const Arguments& arguments, const void* caller) {
        Invocation invocation = invocation_of(id, this_thread.nesting, caller);
        if constexpr (effect == Effect::query) {
            if constexpr (info(id).has(Role::free))
                invocation.free = static_cast<uint64_t*>(std::get<0>(arguments.values));
            invocation.total = static_cast<uint64_t*>(std::get<info(id).index(Role::total)>(arguments.values));
        }
        return call_slowly(invocation, arguments.attempt());
    }

    /// For a call that began on the quick path and cannot end there.
    [[gnu::noinline, gnu::cold]] static int divert(const Arguments& arguments, Nesting outer, int status, Ticks start,
                                                   uint32_t stack) {
        Invocation invocation = invocation_of(id, outer, nullptr);
        invocation.call.status = status;
        invocation.call.start = start;
        invocation.call.stack = stack;
        return conclude(invocation, arguments.attempt());
    }

    static int call(typename Parameters::Abi... arguments, Target target) {
        const auto real = unpack<typename Signature::Function>(target);
        Thread& thread = this_thread;
        if (passes_through(thread, id, __builtin_dwarf_cfa())) return real(arguments...);

        if constexpr (constexpr QuickCalls kind = quick_kind(effect); kind != no_quick_calls) {
            const Nesting outer = thread.nesting;
            if (is_plain(thread, kind, __builtin_dwarf_cfa())) [[likely]] {
                const bool layered = is_layered(outer, effect);
                uint32_t stack = 0;
                if (effect == Effect::allocate && !layered) {
                    begin_writing(thread);
                    stack = take_stack(*thread.recorder);
                }
                const Ticks start = thread.recorder->clock.now();
                end_writing(thread, inside(outer, id, effect));

                const int status = real(arguments...);

                // The call may have forked, or a policy may have acted inside it.
                if (status != 0 || *thread.quick == no_quick_calls) [[unlikely]] {
                    return divert({real, {arguments...}}, outer, status, start, stack);
                }
                begin_writing(thread);
                Recorder& recorder = *thread.recorder;
                const Ticks end = recorder.clock.now();
                uint64_t values[max_fields];
                Signature::read(true, values, arguments...);
                recorder.locate();
                const uint8_t parts = layered ? outer.depth | format::has_layered : outer.depth;
                recorder.lane.template append_success<id>(parts, start, end, stack, values);
                end_writing(thread, outer);
                return 0;
            }
        }
        return slowly({real, {arguments...}}, __builtin_return_address(0));
    }
};

}  // namespace

void* listener::hook_of(CallId id) {
    switch (id) {
#define CUGUARD_CALL(name, ...) \
    case CallId::name: return reinterpret_cast<void*>(Hook<CallId::name>::call);
#include "tracer/calls/calls.def"
        default: return nullptr;
    }
}

}  // namespace cuguard::shim
