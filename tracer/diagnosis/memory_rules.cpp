// Causes that come down to a lack of memory.
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {
namespace {

constexpr size_t holders_shown = 3;

const Site& site_of(const Case& problem, uint32_t index) { return problem.state.ledger.sites[index]; }

const Framework* framework_at(const Case& problem, uint32_t site) {
    if (const Framework* found = framework_of(problem.state, problem.state.stack(site_of(problem, site).stack)))
        return found;
    // Without stacks, a framework is named only if no other is loaded.
    const auto& loaded = problem.failure.evidence.frameworks;
    if (site_of(problem, site).stack != 0 || loaded.size() != 1) return nullptr;
    return framework_of(loaded.front().path);
}

bool fix_is_on(const Case& problem) { return problem.state.process.about.fix; }

/// The holdings that pass `wanted`, largest first.
std::vector<Holding> largest(const Case& problem, bool (*wanted)(const Site&)) {
    std::vector<Holding> holdings = problem.failure.holdings;
    std::erase_if(holdings, [&](const Holding& holding) { return !wanted(site_of(problem, holding.site)); });
    std::ranges::stable_sort(holdings, std::greater{}, [](const Holding& holding) { return holding.tally.bytes; });
    return holdings;
}

void advise_growth(const Case& problem, const Framework& framework, Finding& finding) {
    const std::string_view value = problem.environment().value(framework.variable);
    const std::string setting = fmt::format("export {}={}", framework.variable, framework.growth_value());
    if (!value.empty() && !framework.honours(value)) {
        finding.saw("{} is '{}', which {} does not take for '{}'.", framework.variable, value, framework.name,
                    framework.growth_value());
    } else if (!value.empty()) {
        finding.saw("{} is '{}', which asks for that.", framework.variable, value);
    }
    if (fix_is_on(problem)) {
        finding.advise("{}, or give a larger --reserve", setting);
    } else {
        finding.advise("rerun with `cuguard run --fix`, or {}", setting);
    }
    if (value.empty()) finding.advise("in a script, set it in os.environ: a Python variable of that name does nothing");
}

}  // namespace

Conclusion limit_reached(const Case& problem) {
    const Call& refused = problem.call().is(Call::refused) ? problem.call() : problem.failure.inner;
    if (!refused.is(Call::refused)) return {};
    return Finding{}
        .saw("--limit {} refused {}{}.", problem.state.process.about.limit, format_size(refused.bytes()),
             problem.at(refused.stack))
        .saw("This process held {} on GPU {}.", format_size(problem.failure.gpu.live_bytes), refused.device())
        .advise("raise --limit, or use a smaller batch or model");
}

Conclusion request_too_large(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short || problem.call().info().effect != Effect::allocate || card.total == 0) return {};
    const uint64_t most = std::min(card.total, card.free.value_or(card.total) + card.ours + card.others);
    if (card.request <= most) return {};
    return Finding{}
        .saw("The program asked for {} at once{}.", format_size(card.request), problem.at(problem.call().stack))
        .saw("This {} card could give at most {} if it held nothing else.", format_size(card.total), format_size(most))
        .advise("use a smaller batch or tensor, and check the shapes on that line");
}

Conclusion host_memory(const Case& problem) {
    if (problem.failure.kind != Failure::Kind::call) return {};
    const Call& call = problem.call();
    const Call& inner = problem.failure.inner;
    const auto lacks_host_memory = [](const Call& c) {
        return c.status == cuda_status::out_of_memory && !c.info().is_library() && c.device() == no_device;
    };
    const bool certain = lacks_host_memory(call) || lacks_host_memory(inner) || problem.has_status(Api::cudnn, {4003});
    const Shortage card(problem);
    const bool may_be = may_mean_out_of_memory(problem.api(), call.status) && !(card.is_short && card.free);
    if (!certain && !may_be) return {};

    const fact::Host& host = problem.host();
    const uint64_t request = call.info().effect == Effect::allocate ? call.bytes() : card.request;
    // Starting CUDA, or making a pool, reserves address space of about twice the card's size.
    const bool reserves = request == 0 || call.info().space == Space::pooled || call.place.context == 0;
    const uint64_t addresses = request + (reserves ? std::max(2 * card.total, 8 * GiB) : 0);

    Finding finding{.likely = !certain && request == 0};
    if (host.address_limit && host.address_use + addresses > host.address_limit.value_or(0)) {
        finding
            .saw("The address space is limited to {}, of which {} is in use. GPU memory counts against it.",
                 format_size(host.address_limit.value_or(0)), format_size(host.address_use))
            .advise("ulimit -v unlimited");
    } else if (host.cgroup_limit &&
               host.cgroup_use.value_or(0) + (certain ? request : 0) > host.cgroup_limit.value_or(0) / 20 * 19) {
        finding
            .saw("The control group may use {} of host memory, and uses {}.",
                 format_size(host.cgroup_limit.value_or(0)), format_size(host.cgroup_use.value_or(0)))
            .advise("raise the job's memory limit (docker run --memory, sbatch --mem)");
    } else if (!certain) {
        return {};
    } else if (host.lock_limit && request > host.lock_limit.value_or(0) && request < host.available.value_or(0)) {
        finding.saw("Locked memory is limited to {}.", format_size(host.lock_limit.value_or(0)))
            .advise("ulimit -l unlimited, or docker run --ulimit memlock=-1");
    } else {
        if (host.available) finding.saw("The machine had {} available.", format_size(host.available.value_or(0)));
        finding.advise("free some host memory, or pin less of it");
    }
    finding.evidence.insert(finding.evidence.begin(),
                            certain
                                ? fmt::format("What ran out is host memory, not the GPU's{}.", problem.at(call.stack))
                            : card.free ? fmt::format("The card had room: {} was free.", format_size(*card.free))
                                        : "CUDA ran out of memory before it had a context.");
    return finding;
}

Conclusion handle_leak(const Case& problem) {
    const Shortage card(problem);
    const auto sites = largest(problem, [](const Site& site) { return site.handles; });
    if (!card.is_short || sites.empty()) return {};
    // A handle for each thread is normal. A leak is many more than that, or enough to outweigh everything else.
    const auto& [site, leaked] = sites.front();
    const bool dominates = leaked.bytes > std::max(card.others, card.ours / 2);
    if (leaked.count < (dominates ? 8U : 128U) || leaked.bytes < card.free.value_or(0)) return {};
    const std::string_view library = display_name(site_of(problem, site).owner);
    return Finding{.likely = !dominates}
        .saw("{} {} handles were created and never destroyed{}. They hold {} of this {} card.", leaked.count, library,
             problem.at(site_of(problem, site).stack), format_size(leaked.bytes), format_size(card.total))
        .saw("{}", card.summary(problem))
        .advise("create one {} handle there and reuse it, or destroy each one", library);
}

Conclusion pool_preallocation(const Case& problem) {
    const Shortage card(problem);
    const Block& pool = problem.failure.gpu.largest;
    if (!card.is_short || pool.bytes == 0) return {};
    const Framework* framework = framework_at(problem, pool.site);
    const bool preallocates = framework != nullptr && framework->preallocates();
    // A pool that grew, or a caching allocator's chunks, hold what the program really asked for.
    if (preallocates && framework->grows_with(problem.environment().value(framework->variable))) return {};
    if (framework != nullptr && !preallocates && pool.object == 0) return {};
    const bool took_what_was_left =
        preallocates && pool.bytes >= GiB && pool.bytes > (card.ours + card.free.value_or(0)) / 2;
    if (pool.bytes <= card.total / 2 && !took_what_was_left) return {};

    Finding finding{.likely = !card.proven};
    finding.saw("{} took {} of this {} card in {}{}.", framework != nullptr ? framework->name : "This process",
                format_size(pool.bytes), format_size(card.total),
                pool.object != 0 ? "one allocation" : "one run of chunks",
                problem.at(site_of(problem, pool.site).stack));
    finding.saw("{}", card.summary(problem));
    if (preallocates) {
        advise_growth(problem, *framework, finding);
    } else if (fix_is_on(problem) || !problem.failure.is_create()) {
        finding.advise("make that allocation smaller");
    } else {
        finding.advise("rerun with `cuguard run --fix`, or make that allocation smaller");
    }
    return finding;
}

Conclusion other_process(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short || (card.free && card.others <= card.ours)) return {};
    const Neighbours& neighbours = card.neighbours;
    const bool attributed = neighbours.bytes && *neighbours.bytes >= card.others;
    Finding finding{.likely = !card.proven || (!attributed && card.others < card.total / 2)};
    finding.saw("{}", card.summary(problem));
    if (card.free && !attributed) {
        finding.saw("{} of this {} card is in use, and this process's allocations and handles are only {} of it.",
                    format_size(card.total - std::min(card.total, *card.free)), format_size(card.total),
                    format_size(card.ours));
    }
    for (const fact::Holder& holder : neighbours.holders | std::views::take(holders_shown)) {
        finding.saw("{}.", Neighbours::describe(holder));
    }
    if (neighbours.holders.size() > holders_shown)
        finding.saw("{} more hold less.", neighbours.holders.size() - holders_shown);
    if (neighbours.holders.empty()) {
        const fact::Nvml& nvml = problem.nvml();
        finding.saw("Who holds it is unknown: {}.",
                    !nvml.error.empty() ? nvml.error : "NVML names no process that can be seen from here");
        finding.advise("run nvidia-smi on the host to find the holder");
    } else if (const fact::Holder& top = neighbours.holders.front(); top.state == fact::Holder::State::stopped) {
        finding.advise("resume it with `fg` or `kill -CONT {0}`, or end it with `kill -KILL {0}`", top.pid);
    } else if (top.state == fact::Holder::State::zombie) {
        finding.advise("end its parent, pid {}, so that its memory is released", top.parent.value_or(0));
    } else if (top.role == fact::Holder::Role::same_job) {
        finding.advise("give each worker its own GPU, or a share of this one with `cuguard run --fix` or --limit");
    }
    return finding.advise(
        "end the holder, choose another GPU with CUDA_VISIBLE_DEVICES, or wait with `cuguard run --retry 5min`");
}

Conclusion card_filled(const Case& problem) {
    const Shortage card(problem);
    const auto sites = largest(problem, [](const Site& site) { return site.handles || site.is_programs_own(); });
    // What neither this process nor another is known to hold explains nothing.
    if (!card.is_short || card.ours == 0 || card.ours + card.request < card.total / 4) return {};
    uint64_t count = 0;
    for (const Holding& holding : sites) count += site_of(problem, holding.site).handles ? 0 : holding.tally.count;

    Finding finding{.likely = !card.proven || (card.unlisted > 0 && !card.neighbours.own_bytes)};
    finding.saw("This process holds {} of this {} card, in {} allocation{}.", format_size(card.ours),
                format_size(card.total), count, count == 1 ? "" : "s");
    if (card.unlisted > card.ours / 20) {
        finding.saw(
            "About {} of it is in no live allocation{}.", format_size(card.unlisted),
            problem.failure.gpu.uses_pools ? ": a stream-ordered pool keeps what is freed" : " that cuguard saw");
    }
    // One line of the user's reaches the allocator by many stacks.
    std::vector<std::pair<std::string, uint64_t>> lines;
    for (const Holding& holding : sites | std::views::take(256)) {
        const std::string origin =
            origin_of(problem.state, problem.state.stack(site_of(problem, holding.site).stack), problem.namer);
        auto line = std::ranges::find(lines, origin, &std::pair<std::string, uint64_t>::first);
        if (line == lines.end()) line = lines.emplace(line, origin, 0);
        line->second += holding.tally.bytes;
    }
    std::ranges::stable_sort(lines, std::greater{}, &std::pair<std::string, uint64_t>::second);
    for (const auto& [origin, bytes] : lines | std::views::take(2)) {
        if (!origin.empty() && bytes >= card.ours / 20)
            finding.saw("{} of it was taken at {}.", format_size(bytes), origin);
    }
    finding.saw("{}", card.summary(problem));

    const Framework* framework = sites.empty() ? nullptr : framework_at(problem, sites.front().site);
    const bool caches = framework != nullptr && !framework->empty_cache_hint.empty() && problem.failure.is_create();
    if (caches) finding.saw("Much of it may be idle blocks in {}'s cache.", framework->name);
    if (problem.failure.is_create() && !fix_is_on(problem)) {
        finding.advise("rerun with `cuguard run --fix`{}",
                       caches ? fmt::format(", or call {} first", framework->empty_cache_hint) : "");
    }
    return finding.advise("use a smaller batch or model");
}

}  // namespace cuguard
