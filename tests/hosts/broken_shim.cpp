// Takes the place of libcuguard.so in a kit, whose checks must then fail. It records nothing, and BROKEN_SHIM can make
// it crash or hang as well.
#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace {

[[gnu::constructor]] void misbehave() {
    const char* value = getenv("BROKEN_SHIM");
    const std::string_view fault = value != nullptr ? value : "";
    if (fault == "crash") abort();
    if (fault == "hang") pause();
}

}  // namespace
