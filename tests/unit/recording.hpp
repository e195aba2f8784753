// Writes a trace through several lanes, and works out directly what the same events add up to.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <random>

#include "tests/unit/calls.hpp"
#include "tracer/state/follower.hpp"
#include "tracer/trace/lane.hpp"

namespace cuguard::test {

inline std::vector<uint8_t> saved(const auto&... values) {
    Saver saver;
    saver(values...);
    return {saver.bytes().begin(), saver.bytes().end()};
}

struct Recording {
    explicit Recording(uint64_t limit) : store([this] { return file.path; }, limit) {
        for (uint32_t id = 0; id < 5; ++id) lanes.emplace_back(store, id);
    }

    void add(Call call) {
        while ((call.end = store.clock().now()) <= expected.last_time) {
        }
        call.start = call.end - std::min<Ticks>(call.end, 3);
        Lane& lane = lanes[call.place.thread % lanes.size()];
        lane.move_to(call.place);
        lane.append(call);
        expected.apply({.kind = Event::Kind::call, .time = call.end, .call = call});
        calls.push_back(call);
    }

    /// Allocations and frees among `pointers` addresses, with a failure now and then.
    void churn(std::mt19937_64& random, int steps, uint64_t pointers) {
        for (int step = 0; step < steps; ++step) {
            const uint64_t pointer = 0x7f0000000000 + 512 * (random() % pointers);
            // The last lane is nearly idle, so its chunk stays open while others are dropped.
            const auto thread = static_cast<uint32_t>(step % 5000 == 0 ? 4 : random() % 4);
            const bool live = expected.ledger.allocations[Ledger::pointers].find(pointer) != nullptr;
            Call call = make_call(live ? CallId::cudaFree : CallId::cudaMalloc, {pointer},
                                  {thread, static_cast<int>(thread % 2), 0x100});
            if (!live) call.values[1] = 1 + random() % 100000;
            call.stack = live ? 0 : static_cast<uint32_t>(random() % 20);
            if (!live && random() % 500 == 0) call.status = 1 + static_cast<int>(random() % 2);
            add(call);
        }
    }

    Scratch file;
    Store store;
    Follower follower{store};
    std::deque<Lane> lanes;
    State expected;
    std::vector<Call> calls;
};

inline State read_all(std::string_view bytes, std::vector<Call>* calls = nullptr, Start start = Start::oldest) {
    const Bytes source(bytes);
    Reader reader(source, start);
    State state(reader);
    while (const Event* event = reader.next()) {
        state.apply(*event);
        if (calls != nullptr && event->kind == Event::Kind::call) calls->push_back(event->call);
    }
    return state;
}

inline bool same(const Call& a, const Call& b) {
    const auto fields = [](Call call) {
        std::fill(call.values.begin() + call.info().field_count, call.values.end(), 0);
        return saved(call);
    };
    return fields(a) == fields(b);
}

/// Every figure of a ledger that does not depend on how it was come by.
inline std::vector<uint8_t> figures_of(const Ledger& ledger) {
    Saver saver;
    saver(ledger.live_bytes, ledger.peak_bytes, ledger.host_bytes, ledger.host_peak_bytes);
    for (const Gpu& gpu : ledger.gpus) {
        saver(gpu.total, gpu.live_bytes, gpu.own_bytes, gpu.peak_bytes, gpu.peak_time, gpu.handle_bytes,
              gpu.hidden_handle_bytes, gpu.remainder, gpu.remainder_at_peak, gpu.largest.bytes, gpu.run.bytes);
    }
    for (const Site& site : ledger.sites) {
        saver(site.stack, site.device, site.live.bytes, site.live.count, ledger.at_peak(site).bytes);
    }
    for (const Allocations& table : ledger.allocations) {
        std::map<uint64_t, std::pair<uint64_t, uint32_t>> ordered;
        table.for_each([&](uint64_t object, const Allocation& each) { ordered[object] = {each.bytes, each.site}; });
        saver(ordered);
    }
    return {saver.bytes().begin(), saver.bytes().end()};
}

inline void require_same_totals(const State& actual, const State& expected) {
    REQUIRE(actual.calls == expected.calls);
    REQUIRE(actual.ledger.live_bytes == expected.ledger.live_bytes);
    const bool same_figures = figures_of(actual.ledger) == figures_of(expected.ledger);
    REQUIRE(same_figures);
    REQUIRE(actual.failures.list.size() == expected.failures.list.size());
    for (size_t i = 0; i < actual.failures.list.size(); ++i) {
        REQUIRE(actual.failures.list[i].count == expected.failures.list[i].count);
        REQUIRE(actual.failures.list[i].recovered == expected.failures.list[i].recovered);
        REQUIRE(same(actual.failures.list[i].first, expected.failures.list[i].first));
    }
}

}  // namespace cuguard::test
