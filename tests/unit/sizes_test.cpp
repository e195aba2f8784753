#include "tracer/base/sizes.hpp"

#include <catch2/catch_test_macros.hpp>

#include "tracer/trace/events.hpp"

namespace cuguard {
namespace {

constexpr uint64_t minus_one = UINT64_MAX;
constexpr uint64_t two_to_32 = uint64_t{1} << 32;

uint64_t bytes_of(CallId id, std::initializer_list<std::pair<Role, uint64_t>> fields) {
    Call call{.id = id};
    for (const auto& [role, value] : fields) {
        REQUIRE(call.info().has(role));
        call.values[call.info().index(role)] = value;
    }
    return call.bytes();
}

TEST_CASE("sizes stay at the end of their range") {
    CHECK(saturating::add(2, 3, 4) == 9);
    CHECK(saturating::add(minus_one - 4, 3, 4) == UINT64_MAX);
    CHECK(saturating::subtract(5, 3) == 2);
    CHECK(saturating::subtract(3, 5) == 0);
    CHECK(saturating::multiply(2, 3, 4) == 24);
    CHECK(saturating::multiply(two_to_32, two_to_32) == UINT64_MAX);
    CHECK(saturating::round_up(512, 512) == 512);
    CHECK(saturating::round_up(513, 512) == 1024);
    CHECK(saturating::round_up(minus_one - 4, 512) == UINT64_MAX);
}

TEST_CASE("a shape's size does not wrap around") {
    using enum Role;
    constexpr uint64_t float_format = 0x20;
    CHECK(bytes_of(CallId::cudaMallocPitch, {{width, 100}, {height, 7}}) == 700);
    CHECK(bytes_of(CallId::cudaMallocPitch, {{width, minus_one}, {height, minus_one}}) == UINT64_MAX);
    CHECK(bytes_of(CallId::cudaMalloc3D, {{width, two_to_32}, {height, 2}, {depth, two_to_32}}) == UINT64_MAX);
    CHECK(bytes_of(CallId::cuArrayCreate_v2, {{width, 8}, {height, 8}, {format, float_format}, {channels, 2}}) == 512);
    CHECK(bytes_of(CallId::cuArrayCreate_v2,
                   {{width, two_to_32}, {height, two_to_32 / 4}, {format, float_format}, {channels, 1}}) == UINT64_MAX);
    CHECK(bytes_of(CallId::cudaMallocArray, {{width, 16}, {bits, 32}}) == 64);
    CHECK(bytes_of(CallId::cudaMallocArray, {{width, 16}, {bits, minus_one}}) > UINT64_MAX / 2);
    CHECK(bytes_of(CallId::cudaMallocMipmappedArray, {{width, 4}, {height, 4}, {bits, 8}, {levels, 9}}) == 16 + 4 + 1);
    CHECK(bytes_of(CallId::cudaMallocMipmappedArray, {{width, minus_one}, {bits, 8}, {levels, 2}}) == UINT64_MAX);
}

}  // namespace
}  // namespace cuguard
