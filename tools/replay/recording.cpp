#include "tools/replay/recording.hpp"

#include <fmt/format.h>

#include <set>

#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::replaying {
namespace {

constexpr size_t most_processes = 256;
/// With lazy loading, on a card of middling size.
constexpr uint64_t usual_context = 300 * MiB;

uint64_t whole_mib(uint64_t bytes) { return (std::min(bytes, largest_size) + MiB - 1) / MiB * MiB; }

struct Mean {
    uint64_t sum = 0;
    uint64_t count = 0;

    void add(uint64_t value) {
        sum += std::min(value, largest_size);
        ++count;
    }
    uint64_t value() const { return sum / count / 512 * 512; }
};

/// What one library's creates show.
struct Costs {
    Mean first;
    Mean later;
    Mean released;  ///< by a destroy: the part of a first handle's cost that is the handle's own
};

/// A create that failed.
struct Refused {
    Api api;
    bool first;
    uint64_t free;
    uint64_t asked;  ///< the allocations inside it, with the one that failed
};

/// Measures handles, and notes which GPUs a process used.
struct Measurements : Observer {
    struct Open {
        uint64_t inside = 0;  ///< allocated inside, less what was freed
        uint64_t failed = 0;
        uint64_t nested = 0;  ///< the cost of handles made inside
        bool disturbed = false;
    };

    std::array<Costs, api_count> costs;
    std::map<std::pair<CallId, int>, Refused> refused;
    std::set<int> devices;
    bool inner_visible = false;
    bool solver_nests = false;
    uint64_t least_remainder = UINT64_MAX;

    std::set<std::pair<Api, uint64_t>> loaded;  ///< the contexts in which each library has had a handle
    std::map<uint32_t, std::vector<Open>> open;
    std::map<uint32_t, uint64_t> freed_inside;
    uint64_t live = 0;

    void begin(const State& state) override {
        *this = {};
        live = state.ledger.live_bytes;
        std::map<std::pair<Api, uint64_t>, std::multiset<uint64_t>> held;
        for (const auto& [key, handle] : state.ledger.handles) {
            if (static_cast<size_t>(key.first) < api_count) held[{key.first, handle.context}].insert(handle.cost);
            inner_visible |= handle.hidden < handle.cost;
        }
        for (auto& [key, each] : held) {
            loaded.insert(key);
            Costs& library = costs[static_cast<size_t>(key.first)];
            library.first.add(each.extract(std::prev(each.end())).value());
            for (const uint64_t cost : each) library.later.add(cost);
        }
        for (const Site& site : state.ledger.sites) devices.insert(site.device);
    }

    void see(const Event& event, const State& state) override {
        const uint64_t before = std::exchange(live, state.ledger.live_bytes);
        if (event.kind != Event::Kind::call || event.call.is(Call::in_pool)) return;
        const Call& call = event.call;
        const CallInfo& row = call.info();
        if (call.status == 0 && call.place.device != no_device) devices.insert(call.place.device);
        if (call.device() != no_device && (row.makes_context() || (row.has(Role::location) && call.status == 0)) &&
            (call.status == 0 || call.status == cuda_status::out_of_memory)) {
            devices.insert(call.device());
        }
        const bool is_reading =
            call.memory.free_after != Memory::unknown || (call[Role::free] != 0 && call[Role::total] != 0);
        if (is_reading && call.depth == 0 && static_cast<size_t>(call.device()) < state.ledger.gpus.size())
            least_remainder = std::min(least_remainder, state.ledger.gpus[call.device()].remainder);
        if (row.effect == Effect::create) return see_create(call);

        for (auto& [thread, creates] : open) {
            Open& create = creates.back();
            if (thread != call.place.thread || call.is(Call::injected)) {
                creates.front().disturbed |= thread != call.place.thread && live != before;
            } else if (row.effect == Effect::allocate && call.status != 0 && call.device() != no_device) {
                create.failed = create.inside + std::min(call.bytes(), largest_size);
            } else {
                create.inside = saturating::subtract(create.inside + live, before);
                inner_visible |= live > before;
            }
        }
        if (call.depth > 0 && live < before && !call.is(Call::layered))
            freed_inside[call.place.thread] += before - live;
        if (row.effect == Effect::destroy || (call.depth == 0 && !freed_inside.empty())) {
            const auto freed = freed_inside.extract(call.place.thread);
            if (freed && row.effect == Effect::destroy)
                costs[static_cast<size_t>(row.api)].released.add(freed.mapped());
        }
    }

    void see_create(const Call& call) {
        const Api api = call.info().api;
        std::vector<Open>& creates = open[call.place.thread];
        if (call.is(Call::started) || creates.empty()) creates.emplace_back();
        if (call.is(Call::started) || call.is(Call::retried)) return;
        const Open create = creates.back();
        const bool measured =
            call.memory.free_before != Memory::unknown && !(creates.front().disturbed && inner_visible);
        creates.pop_back();
        freed_inside.erase(call.place.thread);

        const std::pair key(api, call.place.context);
        const uint64_t whole = measured ? call.memory.cost() : create.inside + create.nested;
        if (call.status == 0) {
            Costs& library = costs[static_cast<size_t>(api)];
            (loaded.insert(key).second ? library.first : library.later).add(saturating::subtract(whole, create.nested));
        } else if (call.memory.total != 0) {
            const uint64_t free = std::min(call.memory.free_before, largest_size);
            refused.insert_or_assign({call.id, call.status}, Refused{api, !loaded.contains(key), free, create.failed});
        }
        solver_nests |= !creates.empty() && api == Api::cublas;
        if (creates.empty()) {
            open.erase(call.place.thread);
        } else {
            creates.back().nested += call.status == 0 ? whole : 0;
        }
    }
};

/// Processes number GPUs differently, so they are matched by UUID. An ordinal is kept where it can be.
void number_gpus(Recording& recording, const std::vector<Measurements>& measured) {
    std::map<std::string, int> known;
    std::set<int> taken;
    for (size_t i = 0; i < measured.size(); ++i) {
        const State& state = recording.processes[i].trace.state;
        for (const int device : measured[i].devices) {
            const auto note = state.devices.find(device);
            const std::string_view uuid = note != state.devices.end() ? std::string_view(note->second.uuid) : "";
            const std::string identity =
                uuid.empty() ? fmt::format("{} {}", state.process.about.host, device) : std::string(uuid);
            if (!known.contains(identity)) {
                int ordinal = device >= 0 && device < sim::max_gpus && !taken.contains(device) ? device : 0;
                while (taken.contains(ordinal)) ++ordinal;
                if (ordinal >= sim::max_gpus)
                    throw InputError(
                        fmt::format("this run used more than {} GPUs; name one of its traces", sim::max_gpus));
                taken.insert(known[identity] = ordinal);
            }
            recording.processes[i].gpus[device] = known[identity];
        }
    }
    recording.card.gpus = taken.empty() ? 1 : *taken.rbegin() + 1;
}

/// All simulated GPUs are alike, so the largest stands for them. Drift makes up the difference.
void describe_card(Recording& recording) {
    sim::Card& card = recording.card;
    uint64_t largest = 0;
    for (const Recorded& process : recording.processes) {
        const State& state = process.trace.state;
        for (int device = 0; const Gpu& gpu : state.ledger.gpus) {
            const auto note = state.devices.find(device++);
            if (gpu.total <= largest) continue;
            card.size = largest = std::min(gpu.total, largest_size);
            if (note == state.devices.end()) continue;
            card.name = printable(note->second.name.substr(0, 64));
            const auto capability = std::clamp(note->second.capability, 30, 200);
            card.compute_capability = {capability / 10, capability % 10};
        }
        for (const Failure& failure : state.failures.list) {
            const uint64_t total = or_blank(failure.evidence.nvml).total.value_or(0);
            if (largest == 0 && total > 0) card.size = std::min(total, largest_size);
        }
    }
    card.others = 0;
}

/// Only NVML tells a process's own share of what its calls do not explain, and it is asked only after a failure.
void measure_context(Recording& recording, const std::vector<Measurements>& measured) {
    std::optional<uint64_t> hidden;
    uint64_t least_remainder = recording.card.size / 4;
    for (size_t i = 0; i < measured.size(); ++i) {
        least_remainder = std::min(least_remainder, measured[i].least_remainder);
        for (const Failure& failure : recording.processes[i].trace.state.failures.list) {
            for (const fact::Holder& holder : failure.evidence.holders) {
                // A later probe may describe another moment than the failure's figures do.
                if (!holder.self || !holder.bytes || (failure.count > 1 && !failure.is_create())) continue;
                const uint64_t own =
                    saturating::subtract(*holder.bytes, failure.gpu.live_bytes + failure.gpu.hidden_handle_bytes);
                if (own > 0) hidden = std::min(hidden.value_or(largest_size), own);
            }
        }
    }
    recording.card.context = std::max(std::min(hidden.value_or(usual_context), least_remainder) / MiB * MiB, MiB);
    recording.hidden_growth = saturating::subtract(hidden.value_or(0), recording.card.context);
}

void price_handles(Recording& recording, const std::vector<Measurements>& measured) {
    std::array<Costs, api_count> costs;
    for (const Measurements& process : measured) {
        for (size_t api = 0; api < api_count; ++api) {
            for (const auto mean : {&Costs::first, &Costs::later, &Costs::released}) {
                (costs[api].*mean).sum += (process.costs[api].*mean).sum;
                (costs[api].*mean).count += (process.costs[api].*mean).count;
            }
        }
    }
    sim::Card& card = recording.card;
    for (auto api = static_cast<size_t>(Api::cudnn); api < api_count; ++api) {
        sim::HandleModel& model = card.handle(library_of(static_cast<Api>(api)));
        const auto& [first, later, released] = costs[api];
        if (first.count > 0) model.first = first.value();
        if (later.count > 0 || released.count > 0) model.later = (later.count > 0 ? later : released).value();
    }
    const auto has = [&](Api api) { return costs[static_cast<size_t>(api)].first.count > 0; };
    if (has(Api::cusolver) && !has(Api::cublas) && std::ranges::none_of(measured, &Measurements::solver_nests)) {
        // The simulated cuSOLVER makes a cuBLAS handle, whose cost is in this one's already.
        card.handle(sim::Library::cublas) = {};
    }
    const bool any_handle = std::ranges::any_of(costs, [](const Costs& c) { return c.first.sum > 0; });
    card.inner_visible = !any_handle || std::ranges::any_of(measured, &Measurements::inner_visible);

    for (size_t i = 0; i < measured.size(); ++i) {
        for (const auto& [kind, create] : measured[i].refused) {
            if (std::ranges::count(recording.processes[i].shortages, kind) == 0 || create.free == largest_size)
                continue;
            sim::HandleModel& model = card.handle(library_of(create.api));
            model.oom_status = std::max(kind.second, 0);
            uint64_t& cost = create.first ? model.first : model.later;
            const Costs& seen = costs[static_cast<size_t>(create.api)];
            if ((create.first ? seen.first : seen.later).count > 0 && cost > create.free) continue;
            const uint64_t at_least = whole_mib(std::max(create.free + 1, create.asked));
            cost = std::max(cost, at_least);
            std::erase_if(recording.guesses, [&](const Guess& guess) { return guess.api == create.api; });
            recording.guesses.push_back({create.api, at_least, cost});
        }
    }
}

std::vector<std::pair<CallId, int>> shortages_of(const State& state) {
    std::vector<std::pair<CallId, int>> shortages;
    for (const Verdict& verdict : diagnose(state)) {
        if (!is_shortage(state, verdict)) continue;
        const Call& call = state.failures.list[verdict.failure].call;
        shortages.emplace_back(call.id, call.status);
    }
    // What CUDA refused a pool has no verdict of its own, but is a call like any other.
    for (const Failure& failure : state.failures.list) {
        if (failure.absorbed && failure.call.status == cuda_status::out_of_memory)
            shortages.emplace_back(failure.call.id, failure.call.status);
    }
    return shortages;
}

}  // namespace

bool is_shortage(const State& state, const Verdict& verdict) {
    if (verdict.failure >= state.failures.list.size()) return false;
    const Failure& failure = state.failures.list[verdict.failure];
    if (failure.kind != Failure::Kind::call) return false;
    // Frameworks are refused memory all day, and most refusals are not probed.
    const bool plain_refusal = verdict.cause == "unknown" && failure.call.info().effect == Effect::allocate &&
                               failure.call.status == cuda_status::out_of_memory && failure.call.device() != no_device;
    return plain_refusal || is_one_of(verdict.cause, "limit-reached request-too-large") || prospect(state, failure);
}

SettingFlags recorded_settings(const State& state) {
    const fact::Process& about = state.process.about;
    SettingFlags flags;
    if (!about.limit.empty()) flags["CUGUARD_LIMIT"] = about.limit;
    // A framework that can empty its cache was told the truth.
    if (!about.reserve.empty() && state.interventions.contains("reserve")) {
        const bool automatic = about.fix && about.reserve == "640 MiB";
        flags["CUGUARD_RESERVE"] = automatic ? "auto" : about.reserve;
    }
    return flags;
}

Recording survey(const std::string& path) {
    const std::vector<std::string> paths = find_traces(path);
    if (paths.size() > most_processes)
        throw InputError(fmt::format("this run has more than {} processes; name one of its traces", most_processes));
    Recording recording;
    std::vector<Measurements> measured(paths.size());
    for (size_t i = 0; i < paths.size(); ++i) {
        Recorded& process = recording.processes.emplace_back(Recorded{load_trace(paths[i], &measured[i])});
        process.shortages = shortages_of(process.trace.state);
    }
    number_gpus(recording, measured);
    describe_card(recording);
    measure_context(recording, measured);
    price_handles(recording, measured);
    return recording;
}

}  // namespace cuguard::replaying
