#include "tools/replay/conductor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "tools/replay/graft.hpp"
#include "tools/sim/select.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard::replaying {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A create that takes longer than this is waiting for memory, and the other processes go on meanwhile.
constexpr auto longest_create = 250ms;

volatile sig_atomic_t interrupted = 0;

/// Puts the environment back as it was.
class SavedEnvironment {
public:
    SavedEnvironment() {
        for (char** entry = environ; *entry != nullptr; ++entry) entries_.push_back(*entry);
    }
    SavedEnvironment(const SavedEnvironment&) = delete;
    ~SavedEnvironment() {
        clearenv();
        // glibc never frees the strings.
        for (char* entry : entries_) putenv(entry);
    }

private:
    std::vector<char*> entries_;
};

/// A line on a terminal, which appears only if the work takes a while and vanishes when it is done.
class Progress {
public:
    Progress(std::string title, uint64_t total) : title_(std::move(title)), total_(total) {}
    Progress(const Progress&) = delete;
    ~Progress() {
        if (shown_) fputs("\r\x1b[K", stderr);
    }

    void show(uint64_t done) {
        if (!on_terminal_ || Clock::now() < next_) return;
        next_ = Clock::now() + 100ms;
        shown_ = true;
        fmt::print(stderr, "\r\x1b[K{}: {} of {} calls", title_, done, total_);
    }

private:
    std::string title_;
    uint64_t total_;
    bool on_terminal_ = isatty(STDERR_FILENO) != 0;
    bool shown_ = false;
    Clock::time_point next_ = Clock::now() + 100ms;
};

struct Seat {
    enum class Doing { playing, asking, lingering, gone };

    const Recorded& recorded;
    size_t index;
    pid_t pid = 0;
    pid_t first_pid = 0;
    Channel channel;
    Doing doing = Doing::playing;
    Request request;
    Clock::time_point since;

    Seat(const Recorded& process, size_t position) : recorded(process), index(position) {}
    Seat(const Seat&) = delete;
    ~Seat() {
        if (pid > 0) kill(pid, SIGKILL);
        hang_up();
    }

    /// Returns once the process has gone, and its memory with it.
    int hang_up() {
        channel = Channel();
        doing = Doing::gone;
        int status = 0;
        while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR) {
        }
        pid = 0;
        return status;
    }

    /// No later call of another process may come before this time.
    uint64_t horizon() const {
        if (doing != Doing::playing || !request.may_wait) return request.time;
        return request.time + std::max<int64_t>((Clock::now() - since - longest_create) / 1ns, 0);
    }
};

/// The recorded settings, then the user's. Returns what results.
Settings export_for(const Recorded& process, const Setup& setup, bool alone) {
    const State& state = process.trace.state;
    SettingFlags flags = setup.settings;
    const bool fix = flags.contains("CUGUARD_FIX") && parse_switch(flags["CUGUARD_FIX"]);
    for (const auto& [variable, value] : recorded_settings(state)) {
        if (!fix || variable != "CUGUARD_RESERVE") flags.try_emplace(variable, value);
    }
    // The verdict is printed once, afterwards, and with the recorded stacks.
    flags.try_emplace("CUGUARD_LOG", "off");
    flags.try_emplace("CUGUARD_STACKS", "none");
    flags["CUGUARD_OUTPUT"] = setup.output.empty() ? setup.directory : setup.output;
    for (const Setting& setting : setting_table()) unsetenv(std::string(setting.variable).c_str());
    Settings settings = export_settings(flags);
    if (settings.retry.count() == 0) return settings;

    // Nobody is there to wait for.
    if (alone) flags["CUGUARD_RETRY"] = "1ms";
    // The shim would know such a framework, and tell it the truth.
    const auto empties_cache = [&](const auto& module) {
        const Framework* framework = framework_of(module.second.path);
        return framework != nullptr && !framework->empty_cache_symbol.empty();
    };
    const auto preallocates = [&](const auto& module) {
        const Framework* framework = framework_of(module.second.path);
        return framework != nullptr && framework->preallocates();
    };
    if (std::ranges::any_of(state.modules, empties_cache) && std::ranges::none_of(state.modules, preallocates))
        flags["CUGUARD_RESERVE"] = "0";
    return export_settings(flags);
}

class Conductor {
public:
    Conductor(const Recording& recording, const Setup& setup) : recording_(recording), setup_(setup) {
        const size_t count = recording.processes.size();
        result_.processes.resize(count);
        result_.calibration = setup.calibration != nullptr ? *setup.calibration : Calibration{};
        result_.calibration.drift.resize(count);
        result_.calibration.ends.resize(count, UINT64_MAX);
    }

    Performance perform();

private:
    std::string stack_log(const Seat& seat) const { return fmt::format("{}/stacks-{}", setup_.directory, seat.index); }
    void start(Seat& seat);
    void hear(Seat& seat);
    void make_room(const Request& request);
    void grant_turn();

    const Recording& recording_;
    const Setup& setup_;
    std::list<Seat> seats_;
    Performance result_;
};

void Conductor::start(Seat& seat) {
    const State& state = seat.recorded.trace.state;
    const bool alone = recording_.processes.size() == 1 && setup_.card && setup_.card->share.empty();
    const Settings settings = export_for(seat.recorded, setup_, alone);
    if (result_.traces.empty()) result_.traces = begin_run(settings);

    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        throw InputError("cannot start the replay: " + error_text(errno));
    seat.channel = Channel(sockets[0]);
    const Descriptor theirs(sockets[1]);
    const std::string socket = std::to_string(theirs.get());
    seat.first_pid = seat.pid = fork();
    if (seat.pid < 0) throw InputError("cannot start the replay: " + error_text(errno));
    if (seat.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        fcntl(theirs.get(), F_SETFD, 0);
        execl("/proc/self/exe", "replay", "replay", "--player", socket.c_str(), nullptr);
        _exit(1);
    }
    const bool retry_is_off = setup_.settings.contains("CUGUARD_RETRY") && settings.retry.count() == 0;
    seat.channel.send(Part{.trace = seat.recorded.trace.path,
                           .until = state.last_time,
                           .gpus = setup_.gpus.empty() ? seat.recorded.gpus : setup_.gpus[seat.index],
                           .shortages = seat.recorded.shortages,
                           .stack_log = stack_log(seat),
                           .on_gpu = !setup_.card,
                           .may_wait = settings.retry.count() > 0 && !alone,
                           .keeps_reclaimed = !retry_is_off,
                           .calibrates = setup_.calibration == nullptr,
                           .context_cost = recording_.card.context,
                           .drift = result_.calibration.drift[seat.index]});
}

/// Ends the processes that have finished, oldest first, as far as their memory explains the room that there was.
void Conductor::make_room(const Request& request) {
    std::multimap<uint64_t, Seat*> finished;
    for (Seat& seat : seats_) {
        if (seat.doing == Seat::Doing::lingering) finished.emplace(seat.request.time, &seat);
    }
    uint64_t missing = request.bytes;
    for (const auto& [time, seat] : finished) {
        const std::vector<Gpu>& gpus = seat->recorded.trace.state.ledger.gpus;
        uint64_t held = 0;
        for (const auto& [device, ordinal] : seat->recorded.gpus) {
            if (ordinal != request.gpu) continue;
            held += recording_.card.context;
            if (static_cast<size_t>(device) < gpus.size())
                held += gpus[device].live_bytes + gpus[device].hidden_handle_bytes;
        }
        if (missing == 0 || held == 0 || (!request.needed && held / 2 > missing)) continue;
        missing -= std::min(missing, held);
        result_.calibration.ends[seat->index] = request.time;
        seat->hang_up();
    }
}

void Conductor::hear(Seat& seat) {
    std::optional<Request> request = seat.channel.receive<Request>();
    if (interrupted != 0) return;
    if (!request) {
        const int status = seat.hang_up();
        throw InputError(fmt::format("the replay of {} ended early, with {} {}", printable(seat.recorded.trace.path),
                                     WIFSIGNALED(status) ? "signal" : "status",
                                     WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)));
    }
    if (request->kind == Request::Kind::error) throw InputError(request->error);
    if (request->kind == Request::Kind::room) {
        make_room(*request);
        return seat.channel.send(Grant{});
    }
    seat.doing = request->kind == Request::Kind::turn ? Seat::Doing::asking : Seat::Doing::lingering;
    seat.request = std::move(*request);
    if (seat.doing == Seat::Doing::asking) return;
    Outcome& outcome = result_.processes[seat.index].outcome = std::move(seat.request.outcome);
    if (setup_.calibration == nullptr) result_.calibration.drift[seat.index] = std::move(outcome.drift);
    if (outcome.stopped) seat.hang_up();
}

void Conductor::grant_turn() {
    Seat* next = nullptr;
    for (Seat& seat : seats_) {
        if (seat.doing == Seat::Doing::playing && !seat.request.may_wait) return;
        if (seat.doing == Seat::Doing::asking && (next == nullptr || seat.request.time < next->request.time))
            next = &seat;
    }
    if (next == nullptr) return;
    uint64_t until = UINT64_MAX;
    for (const Seat& seat : seats_) {
        if (&seat != next && (seat.doing == Seat::Doing::playing || seat.doing == Seat::Doing::asking))
            until = std::min(until, seat.horizon());
    }
    if (next->request.time > until) return;
    for (Seat& seat : seats_) {
        const uint64_t end = result_.calibration.ends[seat.index];
        if (seat.doing == Seat::Doing::lingering && end <= next->request.time) seat.hang_up();
        if (seat.doing == Seat::Doing::lingering) until = std::min(until, end - 1);
    }
    if (!result_.calibration.opener) result_.calibration.opener = next->index;
    next->doing = Seat::Doing::playing;
    next->since = Clock::now();
    next->channel.send(Grant{until});
}

Performance Conductor::perform() {
    uint64_t total = 0;
    {
        const SavedEnvironment saved;
        if (setup_.card) {
            unsetenv("CUDA_VISIBLE_DEVICES");
            sim::select_card(*setup_.card, library_directory());
        }
        preload_shim();
        for (const Recorded& process : recording_.processes) {
            start(seats_.emplace_back(process, seats_.size()));
            total += process.trace.state.calls - process.trace.state.dropped_calls;
        }
    }
    Progress progress(setup_.title, total);
    std::vector<pollfd> sockets;
    for (;;) {
        if (interrupted != 0) throw InputError("the replay was interrupted");
        grant_turn();
        sockets.clear();
        uint64_t done = 0;
        for (const Seat& seat : seats_) {
            sockets.push_back({seat.doing == Seat::Doing::playing ? seat.channel.descriptor() : -1, POLLIN, 0});
            done += seat.request.progress;
        }
        if (std::ranges::all_of(sockets, [](const pollfd& socket) { return socket.fd < 0; })) break;
        progress.show(done);
        poll(sockets.data(), sockets.size(), 20);
        for (Seat& seat : seats_) {
            if (sockets[seat.index].revents != 0) hear(seat);
        }
    }
    for (Seat& seat : seats_) seat.hang_up();
    for (const Seat& seat : seats_) {
        Played& played = result_.processes[seat.index];
        for (const std::string& path : traces_in(result_.traces, std::to_string(seat.first_pid)))
            played.trace = graft(path, stack_log(seat), seat.recorded.trace, played.outcome.stopped);
        if (!played.trace && played.outcome.calls > 0)
            throw InputError(fmt::format("the replay could not write its own trace in {}", printable(result_.traces)));
    }
    return std::move(result_);
}

}  // namespace

Performance perform(const Recording& recording, const Setup& setup) { return Conductor(recording, setup).perform(); }

void stop_on_signals() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        if (signal(number, [](int) { interrupted = 1; }) == SIG_IGN) signal(number, SIG_IGN);
    }
}

}  // namespace cuguard::replaying
