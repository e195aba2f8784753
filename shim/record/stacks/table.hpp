// The process's stacks and the modules that they name. Each is recorded once, in the trace's stack lane.
#pragma once

#include <optional>

#include "shim/record/stacks/stacks.hpp"
#include "tracer/base/mutex.hpp"
#include "tracer/trace/facts.hpp"
#include "tracer/trace/lane.hpp"
#include "tracer/trace/stack_index.hpp"

namespace cuguard::shim {

/// A stack whose native frames number their modules from 1, as `modules` lists them.
struct DescribedStack {
    Stack stack;
    std::vector<fact::Module> modules;
    std::deque<std::string> converted_texts;
};

class StackTable {
public:
    explicit StackTable(Store& store) : lane_(store, format::stack_lane) {}

    /// The id of the stack that some thread has seen under this digest of its addresses, while `unloads` was as given.
    /// 0 for any new one, once the table is full.
    std::optional<uint32_t> find(uint64_t digest, uint32_t unloads_then);
    /// Returns the stack's id, and records whatever of it is new.
    uint32_t add(uint64_t digest, uint32_t unloads_then, DescribedStack& described);

private:
    uint32_t module_id(fact::Module module);
    void write_pieces();

    Mutex mutex_;
    Lane lane_;
    StackTree tree_;
    StackIndex index_;
    std::vector<StackPiece> unwritten_;
    std::map<std::string, uint32_t> modules_;  ///< by path and build id
    StackCache by_address_;
    uint32_t last_id_ = 0;
};

}  // namespace cuguard::shim
