// Looks for the cuDNN handles that are made without an error, yet are of no use.
#pragma once

#include <atomic>

#include "shim/record/policy.hpp"

namespace cuguard::shim {

class CudnnWatch final : public Policy {
public:
    void after_record(Recorder& recorder, const Invocation& invocation) override;

private:
    std::atomic<bool> support_checked_ = false;
};

}  // namespace cuguard::shim
