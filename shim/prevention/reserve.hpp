// --reserve: memory queries report less than is free, so that whatever sizes itself from them leaves room for
// handles. What a GPU's live handles have taken need not be kept free any more. cuguard holds no memory and refuses
// nothing.
#pragma once

#include <map>

#include "shim/record/policy.hpp"
#include "tracer/base/mutex.hpp"

namespace cuguard::shim {

class Reserve final : public Policy {
public:
    void before_record(Recorder& recorder, Invocation& invocation) override;
    void after_record(Recorder& recorder, const Invocation& invocation) override;

private:
    Mutex mutex_;
    std::map<int, uint64_t> announced_;  ///< for each GPU, how much was last said to be withheld
};

}  // namespace cuguard::shim
