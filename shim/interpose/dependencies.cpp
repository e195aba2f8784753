#include "shim/interpose/dependencies.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

std::array<std::string_view, 3> names_of(const Module& module) {
    return {module.soname(), module.name(), file_name(module.name())};
}

}  // namespace

Dependencies::Dependencies(Modules modules) : modules_(modules), needs_(modules.size()), needed_by_(modules.size()) {
    std::unordered_map<std::string_view, size_t> by_name;
    for (size_t index = 0; index < modules.size(); ++index) {
        for (const std::string_view name : names_of(modules[index])) by_name.try_emplace(name, index);
    }
    for (size_t index = 0; index < modules.size(); ++index) {
        for (const std::string_view name : modules[index].needed()) {
            const auto needed = by_name.find(name);
            if (needed == by_name.end()) continue;
            needs_[index].push_back(&modules[needed->second]);
            needed_by_[needed->second].push_back(&modules[index]);
        }
    }
}

ModuleList Dependencies::follow(const Edges& edges, const Module& start) const {
    ModuleList found{&start};
    for (size_t i = 0; i < found.size(); ++i) {
        for (const Module* next : edges[found[i] - modules_.data()]) {
            if (std::ranges::count(found, next) == 0) found.push_back(next);
        }
    }
    return found;
}

ModuleList Dependencies::from(const Module& root) const { return follow(needs_, root); }

ModuleList Dependencies::leading_to(const Module& leaf) const {
    ModuleList found = follow(needed_by_, leaf);
    std::ranges::sort(found);
    return found;
}

bool links_directly(const Module& user, const Module& library) {
    const auto names = names_of(library);
    const auto names_library = [&](std::string_view needed) { return std::ranges::count(names, needed) > 0; };
    return &user == &library || std::ranges::any_of(user.needed(), names_library);
}

/// The loader does not say which modules were opened by name. But each comes before what it brought in, and any other
/// dependent needs only a part of what its own opener does.
void* find_locally(Modules modules, const Module& module, const char* name, const char* version) {
    const auto defines_it = [&](const Module& each) {
        return !each.is_cuguard() && each.definition(name, version).address != nullptr;
    };
    if (std::ranges::none_of(modules, defines_it)) return nullptr;

    const Dependencies dependencies(modules);
    for (const Module* opener : dependencies.leading_to(module)) {
        for (const Module* candidate : dependencies.from(*opener)) {
            if (defines_it(*candidate)) return candidate->definition(name, version).address;
        }
    }
    return nullptr;
}

}  // namespace cuguard::shim
