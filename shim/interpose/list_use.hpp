// Keeps cuguard's use of the loader's list of modules apart from a fork and from a dlclose.
//
// The list has a lock. A child that was forked while we held it, or the unwinder's, could never take it. And dlclose
// calls the host's free() while it holds it, so a hook inside the host's malloc must not wait for it then.
#pragma once

#include <link.h>

namespace cuguard::shim {

/// While one lives, a fork or a dlclose on another thread waits, though never for long.
class ListUse {
public:
    enum Need : bool { if_free, in_any_case };

    explicit ListUse(Need need = if_free);
    ListUse(const ListUse&) = delete;
    ~ListUse();

    /// Whether it was not begun, because another thread's dlclose is under way. A hook then makes do with what it knew
    /// before.
    bool would_wait() const { return would_wait_; }

private:
    bool would_wait_ = false;
};

/// For a thread that has jumped out of a ListUse.
void abandon_list_use();

/// These bracket the host's dlclose.
void begin_unloading();
void end_unloading();

using ModuleVisitor = int(dl_phdr_info*, size_t, void*);

/// glibc's dl_iterate_phdr, for the host.
int iterate_for_host(ModuleVisitor* visit, void* data);
/// The same for cuguard and its unwinder. It also works in a child that has inherited the lock from another thread.
int iterate_modules(ModuleVisitor* visit, void* data);

bool is_list_lock_lost();
/// For when a module has been added, which takes the lock.
void trust_list_lock();

// A fork's handlers.
void pause_list_use();
void resume_list_use();
void reset_list_use_in_child();

}  // namespace cuguard::shim
