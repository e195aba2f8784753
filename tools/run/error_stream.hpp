// Our hold on the job's stderr.
//
// We need stderr for a verdict after the job has ended, but the reader of a pipe or a socket sees its end only when
// every writer has closed it. So we hold it for as long as the job does, and no longer. A pipe can be remembered by a
// descriptor that is no writer, and opened again if there is then something to say and still someone to read it.
#pragma once

#include <sys/types.h>

#include <string>

#include "tracer/base/system.hpp"

namespace cuguard {

class ErrorStream {
public:
    ErrorStream();

    /// Closes our stderr if the job had closed its own both now and at the last look. One look is not enough, since
    /// many programs close it on their way out.
    void follow(pid_t job);
    /// Once the job has ended: opens it again, if that can be done.
    void reopen();

private:
    bool is_closed_by(pid_t job);

    std::string name_;  ///< as /proc gives it, or empty if there is nothing to watch
    std::string jobs_descriptor_ = "2";
    bool was_closed_ = false;
    Descriptor remembered_;
};

}  // namespace cuguard
