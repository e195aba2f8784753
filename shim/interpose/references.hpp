// What the loader would have bound a module's reference to, had cuguard not been there.
#pragma once

#include <atomic>
#include <map>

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
    bool is_only_called = false;  ///< the module cannot see the address, and the loader may bind it lazily

    const char* wanted_version() const { return version.empty() ? nullptr : version.c_str(); }
    /// Only while the module cannot be unloaded.
    bool leads_to_our_export() const { return *slot == export_of(entry); }
    /// Whether the loader has left the binding to the first call, and that has not come yet.
    bool awaits_first_call(const Module& referrer) const;
};

std::vector<Reference> references_of(const Module& module);

/// The definition that the loader would choose now, or null if none is in the module's scope. It may take the loader's
/// lock.
void* choose(const Reference& reference);

/// A reference, and what choose() said when its module arrived or, if that was null, at a later arrival.
struct Choice {
    Reference reference;
    void* target;
};
/// By the reference's slot. Only for use inside with_modules, whose lock guards it.
std::map<void**, Choice>& choices();
/// False in a process that has never had one, which then pays nothing for them.
inline constinit std::atomic<bool> has_choices = false;
void record_choice(const Reference& reference, void* target);
/// Chooses for the references that had nothing to bind to so far.
void complete_choices();
/// Drops the choices that were made for a module that has gone, or that led to one. For use inside with_modules.
void forget_unloaded_choices(Modules modules);

/// What a call through the reference should reach. Null if nothing defines the name.
void* resolve(const Reference& reference);

/// Points the reference at `destination`, if its module is still loaded and it still leads to our export.
void rebind(const Reference& reference, void* destination);

}  // namespace cuguard::shim
