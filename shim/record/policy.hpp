// How prevention, and the explaining of failures, take part in a call.
#pragma once

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

/// Each function is called briefly(), on the calling thread, and on many threads at once. A policy keeps no account of
/// what the job holds: it asks Recorder::model(). It does not see a free, a map or an unmap that succeeds, nor such an
/// allocation unless it asks to.
class Policy {
public:
    virtual ~Policy() = default;

    virtual bool sees_every_allocation() const { return false; }

    /// It may refuse the call, by setting its status.
    virtual void before_call(Recorder& /*recorder*/, Invocation& /*invocation*/) {}

    /// After a failed attempt. The first says, at no cost, whether the second is worth calling. That does what can be
    /// done, and says whether to make another attempt.
    virtual bool may_retry(const Invocation& /*invocation*/) const { return false; }
    virtual bool prepare_retry(Recorder& /*recorder*/, Invocation& /*invocation*/) { return false; }

    /// It may change what a query answers.
    virtual void before_record(Recorder& /*recorder*/, Invocation& /*invocation*/) {}
    /// From here on, the model knows of the call.
    virtual void after_record(Recorder& /*recorder*/, const Invocation& /*invocation*/) {}
};

}  // namespace cuguard::shim
