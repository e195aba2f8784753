// What went wrong in a process, one entry for each kind of failure, with what was known at the time.
#pragma once

#include "tracer/state/evidence.hpp"
#include "tracer/state/ledger.hpp"

namespace cuguard {

/// A site's holdings at some moment.
struct Holding {
    uint32_t site = 0;
    Tally tally;

    void archive(auto& io) { io(site, tally); }
};

struct Failure {
    enum class Kind : uint8_t {
        call,        ///< a call returned an error
        load,        ///< a library did not load
        suspect,     ///< a create succeeded, but its handle was thrown away or cannot work
        unfinished,  ///< the process died inside a create
        count
    };

    Kind kind{};
    Call first;  ///< for a load, only its time, thread, depth and stack are set
    Call call;   ///< the instance that the rest describes
    Call inner;  ///< the last call that failed inside it; its status is 0 if none did
    std::string library;
    std::string message;  ///< the loader's
    uint64_t count = 0;
    bool recovered = false;

    // This process's part of the GPU at the time.
    Gpu gpu;
    std::vector<Holding> holdings;
    uint32_t open_captures = 0;

    Evidence evidence;

    bool is_create() const { return kind != Kind::load && call.info().effect == Effect::create; }
    void archive(auto& io) {
        io(kind, first, call, inner, library, message, count, recovered, gpu, holdings, open_captures, evidence);
    }
};

/// Whether a call's status is worth explaining. A bad free, or an error while CUDA shuts down, is not.
bool is_failure(const Call& call);

class Failures {
public:
    void apply(const Call& call, const Ledger& ledger) {
        if (call.status != 0 || awaiting_recovery_ || call.info().space == Space::none) [[unlikely]] {
            apply_slowly(call, ledger);
        }
    }
    void apply(const Note& note, const Ledger& ledger);

    /// An entry for a create that will never return.
    static Failure unfinished(const Call& started, const Ledger& ledger);
    void validate(const Ledger& ledger) const;

    std::vector<Failure> list;
    int init_status = 0;  ///< of the last cuInit

    void archive(auto& io) { io(list, init_status, threads_, open_captures_, awaiting_recovery_); }

private:
    struct Thread {
        Call inner;
        Call last;                     ///< its latest failure or successful create
        uint32_t probed = UINT32_MAX;  ///< the failure that its evidence is for

        void archive(auto& io) { io(inner, last, probed); }
    };

    void forget_old_threads();
    void apply_slowly(const Call& call, const Ledger& ledger);
    void describe(Failure& failure, const Call& call, const Ledger& ledger);
    void add(const Call& call, const Ledger& ledger);
    void recover(const Call& success);
    void apply_load(const fact::Load& load, const Note& note);
    void begin_probe(const fact::Probe& probe, uint32_t thread_id, const Ledger& ledger);
    Failure* find(Failure::Kind kind, CallId id, int status);
    Failure* find_load(std::string_view library);

    std::map<uint32_t, Thread> threads_;
    uint32_t open_captures_ = 0;
    bool awaiting_recovery_ = false;  ///< whether the next successful allocation would recover anything
};

}  // namespace cuguard
