// Which modules need which, as their DT_NEEDED entries say, and what that lets each of them see.
#pragma once

#include <vector>

#include "shim/interpose/module.hpp"

namespace cuguard::shim {

using ModuleList = std::vector<const Module*>;

/// Only for use inside the with_modules that gave it its modules.
class Dependencies {
public:
    explicit Dependencies(Modules modules);

    /// `root` and all that it needs, breadth first. That is the order in which the loader searches them.
    ModuleList from(const Module& root) const;
    /// `leaf` and all that need it, directly or not, in load order.
    ModuleList leading_to(const Module& leaf) const;

private:
    using Edges = std::vector<ModuleList>;  ///< for each module, by its place in the list
    ModuleList follow(const Edges& edges, const Module& start) const;

    Modules modules_;
    Edges needs_;
    Edges needed_by_;
};

/// Whether `user` is `library`, or names it as a dependency. This is much quicker than Dependencies.
bool links_directly(const Module& user, const Module& library);

/// Searches where the loader does after the global scope: the dependencies of each library whose opening took `module`
/// in. So a helper library sees what its plug-in links. `version` may be null.
void* find_locally(Modules modules, const Module& module, const char* name, const char* version);

}  // namespace cuguard::shim
