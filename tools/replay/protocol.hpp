// What passes between the conductor and its players, one process for each recorded one.
#pragma once

#include <map>

#include "tracer/base/system.hpp"
#include "tracer/trace/archive.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard::replaying {

/// No card is this large, so sums of sizes from a damaged trace that are cut to it do not overflow.
constexpr uint64_t largest_size = uint64_t{1} << 46;

/// From this step on, so much of a GPU is held by what the calls do not account for.
struct Drift {
    uint64_t step = 0;
    int gpu = 0;
    int64_t bytes = 0;

    void archive(auto& io) { io(step, gpu, bytes); }
};

/// One player's instructions.
struct Part {
    std::string trace;
    Ticks until = 0;                                ///< a process that still runs has gone on since it was surveyed
    std::map<int, int> gpus;                        ///< the replay's ordinal for each recorded one
    std::vector<std::pair<CallId, int>> shortages;  ///< the calls and statuses that came from a lack of GPU memory
    std::string stack_log;  ///< a file for the recorded stack id of each allocation and create that is issued
    bool on_gpu = false;
    bool may_wait = false;        ///< whether --retry is on
    bool keeps_reclaimed = true;  ///< whether the frees that --retry brought about happen again
    bool calibrates = false;      ///< whether to find the drift, or else to apply it
    uint64_t context_cost = 0;
    std::vector<Drift> drift;

    void archive(auto& io) {
        io(trace, until, gpus, shortages, stack_log, on_gpu, may_wait, keeps_reclaimed, calibrates, context_cost,
           drift);
    }
};

/// The first instance of one way in which one function's calls went otherwise than in the recording.
struct Difference {
    enum class Kind : uint8_t { status, size, answer };

    Kind kind{};
    Call recorded;
    Call replayed;
    uint64_t count = 0;

    void archive(auto& io) { io(kind, recorded, replayed, count); }
};

/// How one player's part went.
struct Outcome {
    uint64_t calls = 0;
    bool stopped = false;  ///< at a failure that the recording does not have
    uint64_t pools = 0;    ///< allocations that were taken to be sized from the card
    std::vector<Difference> differences;
    std::map<CallId, uint64_t> left_out;
    std::vector<Drift> drift;

    void archive(auto& io) { io(calls, stopped, pools, differences, left_out, drift); }
};

/// From a player. The conductor answers `turn` with a Grant, and `room` with a Grant that says nothing.
struct Request {
    enum class Kind : uint8_t { turn, room, done, error };

    Kind kind{};
    uint64_t time = 0;      ///< of the next call or, when done, of the last; in ns since 1970
    uint64_t progress = 0;  ///< records read
    bool may_wait = false;  ///< the next call is one that --retry can hold up
    int gpu = 0;            ///< for `room`: the recording had `bytes` more free here, so a process may have ended
    uint64_t bytes = 0;
    bool needed = false;  ///< and the next call cannot do without them
    Outcome outcome;
    std::string error;

    void archive(auto& io) { io(kind, time, progress, may_wait, gpu, bytes, needed, outcome, error); }
};

struct Grant {
    uint64_t until = 0;

    void archive(auto& io) { io(until); }
};

class Channel {
public:
    explicit Channel(int socket = -1) : socket_(socket) {}
    int descriptor() const { return socket_.get(); }

    /// A peer that has gone is noticed by the next receive().
    void send(const auto& message) const {
        Saver saver;
        saver(message);
        send_bytes({saver.bytes().begin(), saver.bytes().end()});
    }

    /// Empty if the peer has gone.
    template <class Message>
    std::optional<Message> receive() const {
        const std::vector<uint8_t> bytes = receive_bytes();
        if (bytes.empty()) return std::nullopt;
        Message message;
        Loader(std::span(bytes).first(bytes.size() - varint::slack))(message);
        return message;
    }

private:
    void send_bytes(std::vector<uint8_t> bytes) const;
    std::vector<uint8_t> receive_bytes() const;

    Descriptor socket_;
};

}  // namespace cuguard::replaying
