// Requests for memory that were refused, although nobody had filled the card.
#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

/// No limit and no amount of free memory has anything to do with such a failure.
bool size_went_negative(const Case& problem) {
    return problem.returned_error() && problem.is_allocation() && problem.call().bytes() >= threshold::negative_size;
}

// ---- host-memory
//
// CUDA has one status for all memory. It is certain that the host ran out if the call was for pinned memory. But the
// status also comes from a call for GPU memory when a limit on the host stops the driver. Then the only evidence is
// that the card had room, and that one of the process's limits is nearly used up.

bool was_refused_host_memory(const Call& call) {
    return call.status == cuda_status::out_of_memory && !call.info().is_library() && call.device() == no_device;
}

/// The address space that the call needed.
uint64_t addresses_for(const Case& problem, uint64_t request, uint64_t card_size) {
    const bool starts_cuda = request == 0 || !problem.has_context();
    const bool makes_pool = problem.call().info().space == Space::pooled;
    if (!starts_cuda && !makes_pool) return request;
    const uint64_t for_the_card = saturating::multiply(threshold::addresses_per_card_byte, card_size);
    return saturating::add(request, std::max(for_the_card, threshold::least_reserved_addresses));
}

bool exceeds_address_limit(const fact::Host& host, uint64_t more) {
    return host.address_limit && saturating::add(host.address_use, more) > *host.address_limit;
}

bool fills_cgroup(const fact::Host& host, uint64_t more) {
    if (!host.cgroup_limit) return false;
    return saturating::add(host.cgroup_use.value_or(0), more) > threshold::full_cgroup_share.of(*host.cgroup_limit);
}

bool exceeds_only_lock_limit(const fact::Host& host, uint64_t pinned) {
    return host.lock_limit && pinned > *host.lock_limit && pinned < host.available.value_or(0);
}

}  // namespace

Conclusion limit_reached(const Case& problem) {
    const Call& refused = problem.call().is(Call::refused) ? problem.call() : problem.failure.inner;
    if (!refused.is(Call::refused) || size_went_negative(problem)) return {};
    return Finding{}
        .saw("--limit {} refused {}{}.", problem.state.process.about.limit, format_size(refused.bytes()),
             problem.at(refused.stack))
        .saw("This process held {} on GPU {}.", format_size(problem.failure.gpu.live_bytes), refused.device())
        .advise("raise --limit, or use a smaller batch or model");
}

Conclusion request_too_large(const Case& problem) {
    if (!problem.is_allocation()) return {};
    const Call& call = problem.call();
    if (size_went_negative(problem)) {
        return Finding{}
            .saw("The program asked for {} at once{}.", format_size(call.bytes()), problem.at(call.stack))
            .saw("No memory is that large, so a size has gone negative or overflowed.")
            .advise("check the sizes and shapes on that line; a product of 32-bit integers overflows at 2 GiB");
    }

    const Shortage card(problem);
    if (!card.is_short || card.total == 0) return {};
    const uint64_t most = std::min(card.total, saturating::add(card.free.value_or(card.total), card.ours, card.others));
    if (card.request <= most) return {};
    return Finding{}
        .saw("The program asked for {} at once{}.", format_size(card.request), problem.at(call.stack))
        .saw("This {} card could give at most {} if it held nothing else.", format_size(card.total), format_size(most))
        .advise("use a smaller batch or tensor, and check the shapes on that line");
}

Conclusion host_memory(const Case& problem) {
    if (!problem.returned_error()) return {};
    const Call& call = problem.call();
    const Shortage card(problem);
    const bool certain = was_refused_host_memory(call) || was_refused_host_memory(problem.failure.inner) ||
                         problem.has_status(Api::cudnn, {cudnn9_status::host_allocation_failed});
    const bool card_was_full = card.is_short && card.free;
    if (!certain && (card_was_full || !may_mean_out_of_memory(problem.api(), call.status))) return {};

    const uint64_t request = problem.is_allocation() ? call.bytes() : card.request;
    Finding finding{.likely = !certain && request == 0};
    uint64_t host_request = 0;
    if (certain) {
        host_request = request;
        finding.saw("What ran out is host memory, not the GPU's{}.", problem.at(call.stack));
    } else if (card.free) {
        finding.saw("The card had room: {} was free.", format_size(*card.free));
    } else {
        finding.saw("CUDA ran out of memory before it had a context.");
    }

    const fact::Host& host = problem.host();
    if (exceeds_address_limit(host, addresses_for(problem, request, card.total))) {
        return finding
            .saw("The address space is limited to {}, of which {} is in use. GPU memory counts against it.",
                 format_size(*host.address_limit), format_size(host.address_use))
            .advise("ulimit -v unlimited");
    }
    if (fills_cgroup(host, host_request)) {
        return finding
            .saw("The control group may use {} of host memory, and uses {}.", format_size(*host.cgroup_limit),
                 format_size(host.cgroup_use.value_or(0)))
            .advise("raise the job's memory limit (docker run --memory, sbatch --mem)");
    }
    if (!certain) return {};
    if (exceeds_only_lock_limit(host, host_request)) {
        return finding.saw("Locked memory is limited to {}.", format_size(*host.lock_limit))
            .advise("ulimit -l unlimited, or docker run --ulimit memlock=-1");
    }
    if (host.available) finding.saw("The machine had {} available.", format_size(*host.available));
    return finding.advise("free some host memory, or pin less of it");
}

}  // namespace cuguard
