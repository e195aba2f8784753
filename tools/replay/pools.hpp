// Recognises an allocation whose size came from the card's figures, and sizes it again from the replay's.
#pragma once

#include <map>

#include "tracer/calls/frameworks.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard::replaying {

class Pools {
public:
    void see_query(const Call& recorded, const Call& replayed);

    /// What the program would ask for now. Empty if it would ask for the same whatever the card.
    /// 0 if its pool is full already.
    std::optional<uint64_t> resize(const Call& recorded, const Framework* framework);
    /// Counts an allocation that was granted in the recording towards the pool that its framework grows.
    void see_grant(const Call& recorded, uint64_t replayed_bytes, const Framework* framework);

private:
    struct Figures {
        uint64_t free = 0;
        uint64_t total = 0;
        uint64_t pool = 0;  ///< what a preallocating framework has taken since `free` was read
    };
    struct Gpu {
        Figures then;
        Figures now;
        bool just_asked = false;
        bool growing = false;
    };

    std::map<int, Gpu> gpus_;
};

/// The next size that TensorFlow's and XLA's allocator tries after a refusal.
uint64_t backed_off(uint64_t bytes);

}  // namespace cuguard::replaying
