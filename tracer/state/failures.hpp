// What went wrong in a process, one entry for each kind of failure, with what was known at the time.
#pragma once

#include "tracer/state/evidence.hpp"
#include "tracer/state/ledger.hpp"
#include "tracer/state/pools.hpp"

namespace cuguard {

/// A site's holdings at some moment.
struct Holding {
    uint32_t site = 0;
    Tally tally;
};

struct Failure {
    enum class Kind : uint8_t {
        call,        ///< a call returned an error
        load,        ///< a library did not load
        suspect,     ///< a create succeeded, but its handle was thrown away or cannot work
        unfinished,  ///< the process died inside a create
        pool,        ///< a framework's pool refused a request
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
    bool absorbed = false;  ///< a pool made this call, and then refused its own caller, which is the real failure

    // This process's part of the GPU at the time.
    Gpu gpu;
    std::vector<Holding> holdings;
    uint32_t open_captures = 0;
    std::vector<PoolAtFailure> pools;

    Evidence evidence;
    Ticks probed_at = 0;  ///< when evidence was last gathered, or 0

    /// Whether it is of a call, or of a request to a pool, that came back with an error.
    bool returned_error() const { return kind == Kind::call || kind == Kind::pool; }
    bool is_create() const { return kind != Kind::load && call.info().effect == Effect::create; }
};

/// Whether a call's status is worth explaining. A bad free, or an error while CUDA shuts down, is not.
bool is_failure(const Call& call);

class Failures {
public:
    /// What is kept of a thread for the sake of a call or a probe that is in progress.
    struct Thread {
        Call inner;                    ///< its latest failure inside another call
        Call last;                     ///< its latest failure or successful create
        uint32_t probed = UINT32_MAX;  ///< the failure that its evidence is for
    };

    void apply(const Call& call, const Ledger& ledger) {
        const bool is_routine = call.status == 0 && !awaiting_recovery_ && call.info().space != Space::none;
        if (!is_routine) [[unlikely]] {
            apply_slowly(call, ledger);
        }
    }
    void apply(const Note& note, const Ledger& ledger);
    void apply(const PoolSample& sample);

    /// The entry for a call that returned this status, or null.
    const Failure* find_call(CallId id, int status) const;

    /// An entry for a create that will never return.
    static Failure unfinished(const Call& started, const Ledger& ledger);
    /// Works out what a checkpoint leaves out. Throws InputError if the rest contradicts the ledger.
    void finish_loading(const Ledger& ledger);

    std::vector<Failure> list;
    int init_status = 0;  ///< of the last cuInit
    std::map<uint32_t, Thread> threads;
    std::map<uint32_t, PoolAtFailure> latest_pools;  ///< by id, for the failure that is about to be recorded

private:
    void apply_slowly(const Call& call, const Ledger& ledger);
    void forget_old_threads();
    void describe(Failure& failure, const Call& call, const Ledger& ledger);
    void add(const Call& call, const Ledger& ledger);
    void absorb_cause(Failure& refusal, const Call& previous);
    void recover_pools();
    void add_inner(const Call& call);
    void recover(const Call& success);
    void apply_load(const fact::Load& load, const Note& note);
    void begin_probe(const fact::Probe& probe, const Note& note, const Ledger& ledger);
    Failure* suspect(const Call& create);
    Failure* find(Failure::Kind kind, CallId id, int status);
    Failure* find_load(std::string_view library);

    bool awaiting_recovery_ = false;  ///< whether the next successful allocation would recover anything
};

}  // namespace cuguard
