// Issues a recorded call in this process, where every pointer, handle, stream, context and GPU is another one.
#pragma once

#include <cstdio>
#include <set>

#include "tools/replay/protocol.hpp"
#include "tracer/state/ledger.hpp"

namespace cuguard::replaying {

class Stage {
public:
    explicit Stage(const Part& part);

    /// The replay's ordinal for a recorded one.
    int gpu(int device) const;
    /// Makes the context of a recorded thread current. Returns whether it has one.
    bool enter(const Place& place);
    bool knows(uint64_t context) const { return contexts_.contains(context); }

    /// The call as it went here. Empty if it cannot be issued, such as one on an object that is unknown. What it
    /// makes is not known by its recorded name until adopt().
    std::optional<Call> issue(const Call& recorded);
    void adopt(const Call& recorded, const Call& made);
    /// Frees or destroys what was made and never adopted.
    void undo(const Call& made);

    /// Whether the call frees something that is gone already, since its address was given out again before it returned.
    bool was_overtaken(const Call& recorded);
    /// Completes the log of stacks.
    void flush() { fflush(stack_log_.get()); }

private:
    struct Object {
        uint64_t value = 0;
        uint64_t bytes = 0;
        uint64_t context = 0;  ///< ours, if the object ends with it
        Ticks time = 0;
        uint32_t references = 1;
        CallId made_by{};
    };
    using Objects = tsl::robin_map<uint64_t, Object, Scatter>;

    Objects& table(const CallInfo& row);
    bool can_issue(const Call& recorded);
    void translate(Call& call);
    uint64_t stream(uint64_t recorded);
    void make(Call& call);
    std::optional<Call> allocate(Call call);
    std::optional<Call> release(Call call);
    void discard(const Object& object, Call& call);
    /// With whichever call undoes the one that made it.
    void discard(const Object& object);
    std::optional<Call> map(Call call);
    std::optional<Call> unmap(Call call);
    std::optional<Call> retain(Call call);
    std::optional<Call> change_context(Call call);
    void forget_context(uint64_t context);

    const Part& part_;
    std::unique_ptr<FILE, int (*)(FILE*)> stack_log_;
    std::array<Objects, 5 + api_count> objects_;
    std::multimap<std::pair<const Objects*, uint64_t>, Ticks> overtaken_;
    std::map<uint64_t, Object> mappings_;
    std::map<uint64_t, Object> streams_;
    std::set<uint64_t> capturing_;
    std::map<uint64_t, uint64_t> contexts_;  ///< ours, by the recorded one
    std::map<int, uint64_t> primaries_;      ///< ours that are active, by our ordinal
    uint64_t current_ = 0;
    bool knows_current_ = true;
    uint64_t pinned_ = 0;
};

}  // namespace cuguard::replaying
