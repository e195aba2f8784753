// Tells a process from a child that has a copy of its memory.
//
// fork() runs our handler in the child, but a raw clone or _Fork does not, and such a child would write into its
// parent's trace. Asking for the pid at each call would cost more than recording it. So the byte that lets a hook take
// its quick path lies in a page that the kernel wipes in every child, and the slow path then finds out why.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace cuguard::shim {

class ProcessMark {
public:
    /// Throws bad_alloc.
    ProcessMark();

    bool is_this_process() const { return is_wiped_in_children_ ? page_->intact : has_same_pid(); }
    uint8_t& quick_calls() const { return page_->quick_calls; }

private:
    struct Page {
        bool intact;
        uint8_t quick_calls;
    };

    bool has_same_pid() const;

    Page* page_;
    pid_t pid_;
    bool is_wiped_in_children_;
};

}  // namespace cuguard::shim
