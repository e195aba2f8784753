// --limit: a cap on what the program allocates on each GPU. As with TensorFlow's per_process_gpu_memory_fraction,
// the context and the libraries' handles come on top.
#pragma once

#include <mutex>

#include "shim/record/invocation.hpp"
#include "tracer/state/ledger.hpp"

namespace cuguard::shim {

/// The only ledger that is kept inside hooks. Its lock is never held across a real call.
class Limit {
public:
    /// Sets an allocation's bytes aside, so that racing threads cannot both have the last of them, or refuses it.
    void admit(Recorder& recorder, Invocation& invocation);
    /// After any call.
    void settle(Recorder& recorder, const Invocation& invocation);
    void end_primary_context(int device);

    uint64_t used(int device);

private:
    std::mutex mutex_;
    Ledger ledger_;
    std::map<int, uint64_t> pending_;
};

}  // namespace cuguard::shim
