#include "tools/replay/replay.hpp"

#include <fmt/ranges.h>

#include <filesystem>

#include "tools/replay/machine.hpp"
#include "tools/replay/player.hpp"
#include "tools/replay/result.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard {
namespace replaying {
namespace {

/// For what a program allocates outside its pool once it has its handles.
constexpr uint64_t small_allocations = 16 * MiB;

/// A replay's own traces do not go among the user's runs, where they would be taken for the latest.
class Scratch {
public:
    Scratch() : path_(std::filesystem::temp_directory_path() / "cuguard-replay-XXXXXX") {
        if (mkdtemp(path_.data()) == nullptr)
            throw InputError(fmt::format("cannot make {}: {}", printable(path_), error_text(errno)));
    }
    Scratch(const Scratch&) = delete;
    ~Scratch() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }
    const std::string& path() const { return path_; }

private:
    std::string path_;
};

Performance perform_once(const Recording& recording, Setup setup) {
    const Scratch scratch;
    setup.directory = scratch.path();
    return perform(recording, setup);
}

/// The settings that were given, as flags or as variables. Only a flag can ask to keep the traces.
SettingFlags given_settings(SettingFlags flags) {
    for (const Setting& setting : setting_table()) {
        const char* value = environment_value(setting.variable);
        const bool counts = setting.variable != "CUGUARD_OUTPUT" && setting.variable != "CUGUARD_DISABLE";
        if (counts && value != nullptr && !trim(value).empty()) flags.try_emplace(std::string(setting.variable), value);
    }
    return flags;
}

/// A preset brings another card, but the program's handles cost what they did.
sim::Card changed_card(sim::Card card, std::string_view changes) {
    std::vector<std::string_view> presets = split(changes, ",");
    std::vector<std::string_view> keys = presets;
    std::erase_if(presets, [](std::string_view item) { return contains(item, "="); });
    std::erase_if(keys, [](std::string_view item) { return !contains(item, "="); });
    sim::Card other = sim::parse_card(fmt::format("{}", fmt::join(presets, ",")), card);
    other.handles = card.handles;
    other.inner_visible = card.inner_visible;
    other.gpus = card.gpus;
    other = sim::parse_card(fmt::format("{}", fmt::join(keys, ",")), other);
    if (other.gpus < card.gpus) throw InputError(fmt::format("gpus: the recording needs {}", card.gpus));
    return other;
}

/// Sets the card of a what-if. The least that others ever held becomes its `others`, and the drift is the rest.
void choose_card(const Recording& recording, const std::string& changes, Setup& setup, Calibration& calibration) {
    std::optional<int64_t> least;
    for (const auto& drifts : calibration.drift) {
        for (const Drift& drift : drifts) least = std::min(least.value_or(drift.bytes), drift.bytes);
    }
    sim::Card card = recording.card;
    card.others = std::clamp<int64_t>(least.value_or(0), 0, static_cast<int64_t>(card.size));
    // Whether the changes name `others` shows in whether the result depends on it.
    sim::Card probe = recording.card;
    probe.others = 1;
    const bool replaces_others = changed_card(probe, changes).others != 1;
    setup.card = changed_card(card, changes);

    for (auto& drifts : calibration.drift) {
        for (Drift& drift : drifts) {
            drift.bytes -= static_cast<int64_t>(card.others);
            if (replaces_others) drift.bytes = std::min(drift.bytes, static_cast<int64_t>(recording.hidden_growth));
        }
        if (!setup.card->share.empty()) drifts.clear();
    }
    if (replaces_others || !calibration.opener || !setup.card->share.empty()) return;
    // Others may have come only just before the first reading.
    std::vector<Drift>& first = calibration.drift[*calibration.opener];
    for (int gpu = 0; gpu < card.gpus; ++gpu) first.insert(first.begin(), {0, gpu, -static_cast<int64_t>(card.others)});
}

bool ended_at_a_failure(const Recorded& process) {
    const State& state = process.trace.state;
    return std::ranges::any_of(unrecovered(diagnose(state)), [&](const Verdict& v) { return is_shortage(state, v); });
}

/// A pool that is taken up front refuses a tensor without any call to CUDA.
bool may_have_ended_in_an_unseen_pool(const State& state) {
    const bool ended_badly = state.process.ended() && !state.process.succeeded();
    if (!ended_badly || !state.pools().empty() || !unrecovered(diagnose(state)).empty()) return false;
    return std::ranges::any_of(state.ledger.sites, [&](const Site& site) {
        return !site.handles && framework_of(state, state.stack(site.stack)) != nullptr;
    });
}

/// A program that died of its first handle had more of them to make.
void allow_for_the_rest(const Recording& recording, const sim::Card& card, Reserve& reserve) {
    for (const Recorded& process : recording.processes) {
        if (!ended_at_a_failure(process)) continue;
        const State& state = process.trace.state;
        Reserve own{.least = reserve.least, .allowance = small_allocations};
        for (const Api api : {Api::cudnn, Api::cublas, Api::cublaslt}) {
            const auto is_loaded = [&](const fact::Library& loaded) { return library_name(loaded.path).is(api); };
            const auto& failures = state.failures.list;
            const bool tried =
                std::ranges::any_of(state.ledger.sites,
                                    [&](const Site& site) { return site.handles && site.owner == api; }) ||
                std::ranges::any_of(failures,
                                    [&](const Failure& f) { return f.is_create() && f.call.info().api == api; });
            if (tried || std::ranges::none_of(failures, [&](const Failure& f) {
                    return std::ranges::any_of(f.evidence.libraries, is_loaded);
                }))
                continue;
            own.allowance += (card.handle(library_of(api)).first + MiB - 1) / MiB * MiB;
            own.libraries.push_back(display_name(api));
        }
        if (own.allowance > reserve.allowance) reserve = own;
    }
}

/// Doubles, since too large a reserve can fail as well, and then halves the gap. Leaves the reserve in `setup`.
Reserve find_reserve(const Recording& recording, Setup& setup) {
    const auto gets_through = [&](uint64_t mib) {
        Setup trial = setup;
        trial.settings["CUGUARD_RESERVE"] = fmt::format("{}M", mib);
        trial.settings["CUGUARD_LOG"] = "off";
        trial.output.clear();
        trial.title = fmt::format("Trying a reserve of {} MiB", mib);
        return !has_failure(perform_once(recording, trial));
    };
    const sim::Card card = setup.card.value_or(recording.card);
    uint64_t fails = 0;
    uint64_t passes = 0;
    while (!gets_through(passes)) {
        fails = std::exchange(passes, std::max<uint64_t>(2 * passes, 64));
        if (passes >= card.size / MiB) return {};
    }
    while (passes - fails > 1) {
        const uint64_t middle = (fails + passes) / 2;
        (gets_through(middle) ? passes : fails) = middle;
    }
    Reserve reserve{.least = passes * MiB};
    if (passes > 0) allow_for_the_rest(recording, card, reserve);
    setup.settings["CUGUARD_RESERVE"] = fmt::format("{}M", reserve.advised() / MiB);
    return reserve;
}

std::vector<std::string> unknowns_of(const Result& result, const Settings& settings) {
    std::vector<std::string> lines;
    const auto say = [&](std::string line) {
        if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
    };
    for (const auto& [api, at_least, assumed] : result.recording.guesses) {
        if (!result.card) break;
        const sim::HandleModel& model = result.card->handle(library_of(api));
        if (model.first != assumed && model.later != assumed) continue;
        say(fmt::format(
            "The full cost of the {} handle that failed: it is at least {}, and {} is assumed. Set it with --sim "
            "{}-{}=SIZE.",
            display_name(api), format_size(at_least), format_size(assumed),
            sim::library_names[static_cast<size_t>(library_of(api))], model.first == assumed ? "first" : "later"));
    }
    for (size_t i = 0; const Recorded& process : result.recording.processes) {
        const Outcome& outcome = result.performance.processes[i++].outcome;
        const State& state = process.trace.state;
        if (outcome.pools > 0)
            say("How much of its pool the program really needs, and so whether a smaller one would do.");
        if (outcome.pools > 0 && result.card &&
            result.card->compute_capability != result.recording.card.compute_capability)
            say("What its framework leaves beside the pool on another generation of GPU. The recorded margin is kept.");
        if (outcome.stopped) {
            say("What the program would have done about a failure that it did not meet. Its replay stops there.");
        } else if (ended_at_a_failure(process) || !state.process.ended()) {
            say("What the program would have needed after the recording ended.");
        }
        if (may_have_ended_in_an_unseen_pool(state))
            say("Why the job ended badly. It may have run out of room inside a pool that was not seen.");
        if (state.dropped_calls > 0)
            say("How the memory that was live at the cut made by --max-trace got its sizes. They are kept as they "
                "were.");
        if (process.trace.cut_short || state.process.header.abandoned != 0)
            say("What followed: the trace is incomplete.");
    }
    if (settings.growth)
        say("What a pool that grows on demand would hold, so --growth cannot be replayed and has no effect here.");
    if (settings.retry.count() > 0 && has_failure(result.performance))
        say("Which of a framework's cached blocks were idle, so --retry may reclaim more in a real run than here.");
    return lines;
}

int conduct(const ReplayOptions& options) {
    const std::string example = fmt::format("{}/share/cuguard/example.trace", directory_of(library_directory()));
    const Recording recording = survey(options.example ? example : options.path);
    Setup setup{.settings = given_settings(options.settings), .title = "Replaying"};
    const Settings settings = export_settings(setup.settings);
    if (options.find_reserve && options.settings.contains("CUGUARD_RESERVE"))
        throw InputError("--find-reserve and --reserve cannot both be given");
    if (options.card) changed_card(recording.card, *options.card);
    if (options.settings.contains("CUGUARD_OUTPUT") && settings.write_trace) setup.output = settings.output;
    if (options.gpu) setup.gpus = choose_gpus(recording);
    stop_on_signals();

    // A cure counts only if the failure comes back without it.
    const auto is_given = [&](const char* variable) { return setup.settings.contains(variable); };
    const bool what_if =
        options.gpu || options.card || options.find_reserve ||
        std::ranges::any_of(std::array{"CUGUARD_FIX", "CUGUARD_RESERVE", "CUGUARD_RETRY", "CUGUARD_LIMIT"}, is_given);
    Setup unchanged = what_if ? Setup{.title = "Replaying as recorded"} : setup;
    unchanged.card = recording.card;
    Result result{.recording = recording,
                  .performance = perform_once(recording, unchanged),
                  .keeps_traces = !setup.output.empty()};
    result.unreplayed = find_unreplayed(recording, result.performance);

    Calibration calibration = result.performance.calibration;
    setup.calibration = &calibration;
    if (options.gpu) {
        calibration.drift.clear();
    } else {
        choose_card(recording, options.card.value_or(""), setup, calibration);
    }
    if (options.find_reserve) result.reserve = result.unreplayed.empty() ? find_reserve(recording, setup) : Reserve{};
    if (what_if) {
        const Performance baseline = std::exchange(result.performance, perform_once(recording, setup));
        std::ranges::move(find_unproven_cures(recording, baseline, result.performance),
                          std::back_inserter(result.unreplayed));
    }
    result.card = setup.card;
    result.unknowns = unknowns_of(result, settings);
    options.json ? print_json(result) : print_text(result);
    return result.answer() == Result::Answer::passes ? 0 : 1;
}

}  // namespace
}  // namespace replaying

int replay(const ReplayOptions& options) {
    if (options.player) return replaying::play(*options.player);
    if (options.card && lowercase(*options.card) == "help") return fmt::print("{}", sim::card_help()), 0;
    return replaying::conduct(options);
}

}  // namespace cuguard
