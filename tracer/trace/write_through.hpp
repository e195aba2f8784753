// Keeps a full copy-on-write file system from raising SIGBUS in the job.
//
// Such a file system needs new blocks whenever a page that has reached the disk is changed again, whatever was
// reserved. If there are none, a store into a shared mapping raises SIGBUS. So there each part of the file is mapped
// twice, side by side: privately, which is where it is written and read, and then shared. That twin is changed only by
// the kernel, on our request, and then a full disk is an error like any other. It costs a system call for each record.
//
// Once a change has been lost, no later one is made, so the file stays whole as of that moment.
#pragma once

#include <atomic>

#include "tracer/trace/format.hpp"

namespace cuguard {

/// Whether a store into a shared mapping of this empty file is sure to succeed, once its blocks have been reserved.
bool is_overwritten_in_place(int descriptor);

/// Until it is turned on, it does nothing. It takes no lock, and is safe in a signal handler.
class WriteThrough {
public:
    /// How much of a chunk may have changed since it was last saved.
    enum class Change : uint8_t { appended, rewritten };

    void turn_on() { is_on_ = true; }
    bool is_on() const { return is_on_.load(std::memory_order_relaxed); }

    void save(format::Chunk& chunk, Change change = Change::appended);
    /// `part` lies in the header, or in the schema after it.
    void save(format::Header& header, const void* part, size_t bytes);

    bool has_lost_a_change() const { return has_lost_a_change_; }
    /// The caller must then save all that may have been lost.
    void try_again() { has_lost_a_change_ = false; }

    /// The header as other processes see it and change it.
    const format::Header& shared(const format::Header& header) const;
    /// Takes all but the chunk's first page out of the resident set, if the file has their content.
    void rest(format::Chunk& chunk) const;

private:
    std::atomic<bool> is_on_ = false;
    std::atomic<bool> has_lost_a_change_ = false;
};

}  // namespace cuguard
