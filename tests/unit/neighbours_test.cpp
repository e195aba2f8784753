#include "tracer/diagnosis/neighbours.hpp"

#include <catch2/catch_test_macros.hpp>

#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

std::string idleness(uint64_t used, const std::vector<fact::Holder>& holders) {
    return why_not_idle({.total = 8 * GiB, .free = 8 * GiB - used}, holders).value_or("idle");
}

TEST_CASE("a GPU is idle only if it is known to have no job") {
    const fact::Holder desktop{.pid = 5, .bytes = 2 * GiB, .graphics = true, .name = "Xorg"};
    const fact::Holder job{.pid = 812, .bytes = MiB, .name = "python"};
    CHECK(idleness(GiB, {}) == "idle");
    CHECK(idleness(3 * GiB, {desktop}) == "idle");
    CHECK(idleness(GiB, {desktop}) == "idle");
    CHECK(idleness(2 * GiB, {{.pid = 100, .bytes = 2 * GiB, .self = true}}) == "idle");
    CHECK(idleness(2 * GiB, {desktop, job}) == "pid 812 (python) holds 1 MiB");
    CHECK(idleness(0, {{.pid = 9}}) == "pid 9 (not visible from here) has the GPU open");
    CHECK(idleness(4 * GiB, {desktop}) == "processes that cannot be seen from here hold 2048 MiB");
    CHECK(why_not_idle({.error = "NVML did not answer"}, {}) == "that cannot be told (NVML did not answer)");
    CHECK(why_not_idle({}, {}) == "that cannot be told (NVML gives no figures)");
}

}  // namespace
}  // namespace cuguard
