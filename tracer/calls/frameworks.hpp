// What cuguard knows about each framework.
#pragma once

#include <span>
#include <string_view>

namespace cuguard {

/// Lists are separated by blanks.
struct Framework {
    std::string_view name;
    std::string_view modules;  ///< parts of the paths of its libraries

    /// Its growth switch, if it takes a pool up front. Values in neither list are ignored or misread by it.
    std::string_view variable;
    std::string_view growing;  ///< the first is the one that cuguard sets
    std::string_view fixed;

    /// Whether it destroys a new cuDNN handle at once when the library is older than the one it was built for.
    bool rejects_older_cudnn = false;

    /// How a user empties its cache of idle blocks.
    std::string_view empty_cache_hint;
    /// An export through which cuguard can make it do so. Such a framework needs no reserve.
    std::string_view empty_cache_symbol;

    bool preallocates() const { return !variable.empty(); }
    std::string_view growth_value() const { return growing.substr(0, growing.find(' ')); }
    bool grows_with(std::string_view value) const;
    bool honours(std::string_view value) const;
};

std::span<const Framework> frameworks();

/// There must be one of that name.
const Framework& framework_named(std::string_view name);

/// The framework that a library belongs to, or null.
const Framework* framework_of(std::string_view module_path);

}  // namespace cuguard
