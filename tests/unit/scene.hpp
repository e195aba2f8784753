// Builds the state of a process that failed, step by step, and checks what is concluded from it.
#pragma once

#include "tracer/base/units.hpp"
#include "tracer/diagnosis/verdict.hpp"

namespace cuguard::test {

/// A pool of equal blocks. The first `used_blocks` each start with a tensor, and all those are of one statement.
struct PoolScene {
    PoolKind kind{};
    uint64_t blocks = 0;
    uint64_t block_bytes = 0;
    uint64_t used_blocks = 0;
    uint64_t used_bytes = 0;
    Trend trend;
    uint64_t surge = 0;
};

/// A process with a context on GPU 0 of a healthy machine. Each step is an event, as the shim would have recorded it.
class Scene {
public:
    static constexpr uint64_t card_size = 6000 * MiB;
    static constexpr uint64_t context_size = 300 * MiB;
    static constexpr uint64_t room = card_size - context_size;

    explicit Scene(uint64_t total = card_size);

    // ---- Before the failure

    Scene& allocates(uint64_t bytes, int times = 1, CallId id = CallId::cuMemAlloc_v2);
    /// The card gets nothing back, as when a stream-ordered pool keeps it.
    Scene& frees_all();
    Scene& makes_handles(int count, uint64_t cost_of_each, CallId id = CallId::cudnnCreate);
    /// Someone else takes memory, unseen.
    Scene& loses(uint64_t bytes);
    /// Someone else takes memory, and NVML will list them.
    Scene& beside(const fact::Holder& holder);
    Scene& without_context();
    /// Any other call.
    Scene& calls(CallId id, int status = 0);

    /// A framework's pool takes its blocks. Every later failure finds it so.
    Scene& has(const PoolScene& pool);

    // ---- The failure

    /// The pool has no room for a tensor.
    Scene& refuses(uint64_t bytes);
    /// A call that fails inside the next one.
    Scene& inside(CallId id, int status, uint64_t bytes = 0, uint8_t flags = 0);
    Scene& fails(CallId id, int status, uint64_t bytes = 0, uint8_t flags = 0);
    /// A cudnnCreate that gives CUDNN_STATUS_INTERNAL_ERROR, which says nothing of why.
    Scene& fails_vaguely();
    /// An allocation that the driver has no memory for.
    Scene& is_refused(uint64_t bytes);
    Scene& cannot_load(const std::string& library, const std::string& error = {});
    /// A cudnnCreate that succeeds, and about which the shim has doubts.
    Scene& doubts(fact::Probe probe);
    Scene& dies_inside(CallId id);
    Scene& exits(int status);

    // ---- Facts. Evidence belongs to the latest failure.

    template <Fact F>
    Scene& with(const F& fact) {
        return note(to_note(fact));
    }
    Scene& with_variable(const std::string& name, const std::string& value);
    /// NVML's answer, with this process and those that it is beside.
    Scene& with_nvml();
    /// Marks the latest failure as one that came after exit had begun.
    Scene& while_exiting();

    const State& state() const { return state_; }

private:
    Call next_call(CallId id, int status, uint64_t bytes);
    Scene& apply(const Call& call);
    Scene& note(Note note);

    State state_;
    Place place_{.thread = 1, .device = 0, .context = 0x100};
    Ticks now_ = 0;
    std::optional<Ticks> outer_start_;  ///< of the call that is being made, once another has failed inside it
    uint64_t total_;
    uint64_t free_;
    uint64_t others_ = 0;
    std::vector<uint64_t> objects_;
    std::vector<fact::Holder> neighbours_;
    fact::Probe probe_;
    std::optional<PoolSnapshot> pool_;
};

struct Row {
    const char* title;
    Scene scene;
    /// The verdicts' `cause:` lines, such as "card-filled (likely)", with " + " between them.
    std::string cause;
    /// What the printed verdicts must contain or, after a "!", must not.
    std::vector<std::string> words;
};

void check(const std::vector<Row>& rows);

}  // namespace cuguard::test
