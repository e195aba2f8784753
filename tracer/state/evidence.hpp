// What was learnt of a process and its machine when something failed.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard {

/// A member is empty if it was not asked for, or if the process died first.
struct Evidence {
    std::optional<fact::Probe> probe;
    std::vector<fact::Library> libraries;
    std::vector<fact::Framework> frameworks;
    std::vector<fact::Copy> copies;
    std::optional<fact::Machine> machine;
    std::optional<fact::Driver> driver;
    std::optional<fact::Host> host;
    std::optional<fact::Cache> cache;
    std::optional<fact::Nvml> nvml;
    std::vector<fact::Holder> holders;

    /// Whether a note is one of those that follow a Probe and belong to its failure.
    static bool follows_probe(const Note& note);

    /// Ignores a note that is not evidence.
    void add(const Note& note);
    /// Adding these to an empty Evidence gives this one.
    std::vector<Note> notes() const;

    /// Makes way for a later answer from NVML.
    void forget_holders();
};

}  // namespace cuguard
