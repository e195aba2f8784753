// The process that stands in for one recorded process. It runs under the shim.
#pragma once

namespace cuguard::replaying {

/// Takes its part and its turns from the conductor at the other end of `socket`.
int play(int socket);

}  // namespace cuguard::replaying
