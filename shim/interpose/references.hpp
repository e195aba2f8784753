// What the loader would have bound a module's reference to, had cuguard not been there.
#pragma once

#include "shim/interpose/entry.hpp"
#include "shim/interpose/module.hpp"

namespace cuguard::shim {

/// A module's reference to an entry, copied out so that the loader can be asked about it.
struct Reference {
    Entry entry;
    const void* from;     ///< an address in the module
    std::string version;  ///< empty if any will do
    void** slot = nullptr;
    bool is_weak = false;

    const char* wanted_version() const { return version.empty() ? nullptr : version.c_str(); }
    /// Only while the module cannot be unloaded.
    bool leads_to_our_export() const { return *slot == export_of(entry); }
};

std::vector<Reference> references_of(const Module& module);

/// Searches a module and its dependencies breadth first, as the loader does for one opened with RTLD_LOCAL.
void* find_locally(Modules modules, const Module* root, const char* name, const char* version);

/// Every definition that would satisfy the reference, in load order.
std::vector<void*> definitions_for(const Reference& reference);

/// Asks the loader now whatever resolve() would have to ask it.
void prepare_to_resolve(const Reference& reference);
/// Null if nothing defines the name.
void* resolve(const Reference& reference);

/// Points the reference at `destination`, if its module is still loaded and it still leads to our export.
void rebind(const Reference& reference, void* destination);

}  // namespace cuguard::shim
