#include "tracer/state/allocations.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>
#include <random>

using namespace cuguard;

TEST_CASE("property: a snapshot has each entry once, as it was, whatever changes while it is taken") {
    const uint64_t objects = GENERATE(100, 23990, 60000);
    std::mt19937_64 random(objects);
    Allocations table;
    std::map<uint64_t, uint64_t> now;
    const auto change_some = [&](uint64_t count) {
        for (; count > 0; --count) {
            const uint64_t object = 512 * (random() % objects);
            const uint64_t action = random() % 4;
            if (action < 2) {
                table.put(object, {.bytes = now[object] = random()});
            } else if (action == 2) {
                table.change(object, [&](Allocation&) { return now.erase(object) == 1; });
            } else {
                table.change(object, [&](Allocation& allocation) { return now[object] = ++allocation.bytes, false; });
            }
        }
    };

    for (int round = 0; round < 3; ++round) {
        change_some(objects);
        const std::multimap<uint64_t, uint64_t> then(now.begin(), now.end());
        std::multimap<uint64_t, uint64_t> taken;
        table.begin_snapshot([&](uint64_t object, const Allocation& each) { taken.emplace(object, each.bytes); });
        do {
            change_some(objects / 20);
        } while (!table.continue_snapshot());
        const bool is_as_it_was = taken == then;
        CHECK(is_as_it_was);
        CHECK(table.size() == now.size());
    }
}
