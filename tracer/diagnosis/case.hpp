// One failure as the rules see it, and what a rule concludes.
#pragma once

#include <fmt/format.h>

#include <ranges>

#include "tracer/calls/status.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard {

struct Finding {
    std::vector<std::string> evidence;
    std::vector<std::string> advice;
    bool likely = false;

    template <class... Arguments>
    Finding& saw(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        evidence.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
        return *this;
    }
    template <class... Arguments>
    Finding& advise(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        advice.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
        return *this;
    }
};

using Conclusion = std::optional<Finding>;

struct Case {
    const State& state;
    const Failure& failure;
    const FrameNamer& namer;

    const Call& call() const { return failure.call; }
    bool is_load() const { return failure.kind == Failure::Kind::load; }
    Api api() const { return call().info().api; }
    bool returned_error() const { return failure.returned_error(); }
    bool is_allocation() const { return call().info().effect == Effect::allocate; }
    bool has_context() const { return call().place.context != 0; }
    bool has_status(Api of, std::initializer_list<int> codes) const {
        return returned_error() && api() == of && std::ranges::count(codes, call().status) > 0;
    }

    /// The pool whose refusal this is, or null.
    const PoolAtFailure* refusing_pool() const;
    /// --fix makes room for handles, and for nothing else. It leaves NCCL's alone, whose creates are collective.
    bool fix_is_worth_trying() const { return failure.is_create() && api() != Api::nccl && !state.process.about.fix; }

    // The evidence. A fact that was not gathered is blank.
    const Evidence& evidence() const { return failure.evidence; }
    const fact::Probe& probe() const { return or_blank(failure.evidence.probe); }
    const fact::Driver& driver() const { return or_blank(failure.evidence.driver); }
    const fact::Machine& machine() const { return or_blank(failure.evidence.machine); }
    const fact::Host& host() const { return or_blank(failure.evidence.host); }
    const fact::Cache& cache() const { return or_blank(failure.evidence.cache); }
    const fact::Nvml& nvml() const { return or_blank(failure.evidence.nvml); }
    /// The call's GPU.
    const fact::Device& device() const;
    const fact::Environment& environment() const { return state.process.environment; }

    /// The deepest driver or runtime error behind the failure, or 0.
    int cuda_status() const;
    /// "cuInit returned CUDA_ERROR_NO_DEVICE (100)", for cuda_status().
    std::string cuda_status_text() const;

    /// The loads that failed, were not made good, and bear on this failure.
    std::vector<const Failure*> failed_loads() const;

    /// "train.py:41", or nothing.
    std::string origin(uint32_t stack) const;
    /// ", at train.py:41", or nothing.
    std::string at(uint32_t stack) const;
    /// What asked for memory: "cuDNN", "a context", "the program".
    std::string_view asker() const;

private:
    struct CudaError {
        int status = 0;
        std::string_view function;
        Api api = Api::driver;
    };

    CudaError deepest_error() const;
};

// The rules, by file. docs/causes.md describes each, and verdict.cpp has their order, so a rule may assume that those
// before it did not hold. In a rule, `said_so` means that a status names the cause, and `implied` that the evidence
// only points to it.

// process_rules.cpp
Conclusion during_exit(const Case&);
Conclusion fork_after_init(const Case&);
Conclusion sticky_error(const Case&);
Conclusion during_capture(const Case&);
Conclusion exclusive_mode(const Case&);
Conclusion jit_cache(const Case&);

// driver_rules.cpp
Conclusion driver_missing(const Case&);
Conclusion stub_driver(const Case&);
Conclusion driver_mismatch(const Case&);
Conclusion driver_too_old(const Case&);
Conclusion driver_wedged(const Case&);
Conclusion no_device_found(const Case&);

// library_rules.cpp
Conclusion mixed_libraries(const Case&);
Conclusion library_not_found(const Case&);
Conclusion gpu_unsupported(const Case&);
Conclusion cudnn_rejected(const Case&);

// request_rules.cpp
Conclusion limit_reached(const Case&);
Conclusion request_too_large(const Case&);
Conclusion host_memory(const Case&);

// memory_rules.cpp
Conclusion handle_leak(const Case&);
Conclusion pool_preallocation(const Case&);
Conclusion other_process(const Case&);
Conclusion card_filled(const Case&);

// pool_rules.cpp
Conclusion tensor_leak(const Case&);
Conclusion fragmentation(const Case&);
Conclusion pool_capped(const Case&);
Conclusion idle_cache(const Case&);

// unknown_rule.cpp
Finding unknown_cause(const Case&);

}  // namespace cuguard
