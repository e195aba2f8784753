// --reserve: memory queries report less than is free, so that whatever sizes itself from them leaves room for
// handles. cuguard holds no memory and refuses nothing.
#pragma once

#include <map>
#include <mutex>

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

class Reserve {
public:
    /// Follows creates and destroys, since what handles have taken need not be kept free any more.
    void count_handle(const Call& call);
    uint64_t taken_by_handles(int device);

    /// Whether this is the first time that a query on the device is lowered by this much.
    bool is_news(int device, uint64_t hidden);

private:
    std::mutex mutex_;
    std::map<std::pair<Api, uint64_t>, std::pair<int, uint64_t>> handles_;  ///< each one's device and cost
    std::map<int, uint64_t> taken_;
    std::map<int, uint64_t> announced_;
};

/// Applies --reserve and --limit to a memory query's answer. The call keeps the card's own figures beside it.
void lower_query(Recorder& recorder, Invocation& invocation);

}  // namespace cuguard::shim
