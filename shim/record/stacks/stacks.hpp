// Takes the calling thread's stacks.
//
// Naming a stack's frames takes microseconds, so it is done once. After that the stack is known by a 64-bit digest of
// its raw addresses, first in the thread's own cache and then in the process's table. An address means the same only
// until a module is unloaded, so both are emptied then.
#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <functional>
#include <string>

namespace cuguard::shim {

class Recorder;
struct DescribedStack;

struct StackCache {
    tsl::robin_map<uint64_t, uint32_t, std::identity> ids;  ///< by digest
    uint32_t valid_at = 0;                                  ///< the value of `unloads`
    std::array<void*, 128> addresses{};  ///< of the stack that is being taken, which may have no room for them

    void remember(uint64_t digest, uint32_t id) {
        // Code that is compiled again and again has ever new addresses.
        constexpr size_t most = 250'000;
        if (ids.size() >= most) ids.clear();
        ids[digest] = id;
    }
};

/// The id of the current stack, or 0 if the settings ask for none or none can be had.
uint32_t take_stack(Recorder& recorder) noexcept;

/// For a stack of only the Python frames, whose digest is known. It fills in `described`, and must be done aside().
uint32_t take_python_stack(Recorder& recorder, uint64_t digest, DescribedStack& described);

/// The user's line that the thread is at, in the words of origin_of.
std::string current_origin(Recorder& recorder);

}  // namespace cuguard::shim
