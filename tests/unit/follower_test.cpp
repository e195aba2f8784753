#include <sys/resource.h>

#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "tests/unit/recording.hpp"

using namespace cuguard;
using namespace cuguard::test;

namespace {

void require_up_to_date(Recording& recording) {
    recording.follower.ask([&](const State& state) { require_same_totals(state, recording.expected); });
}

/// While one lives, this process can open no file.
class NoDescriptors {
public:
    NoDescriptors() {
        getrlimit(RLIMIT_NOFILE, &usual_);
        const rlimit none{0, usual_.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
    }
    NoDescriptors(const NoDescriptors&) = delete;
    ~NoDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

}  // namespace

TEST_CASE("property: whenever it is asked, the follower knows all that has been recorded") {
    const uint64_t limit = GENERATE(64 * KiB, 256 * MiB);
    std::mt19937_64 random(limit);
    Recording recording(limit);
    for (int round = 0; round < 60; ++round) {
        recording.churn(random, static_cast<int>(random() % 4000 >> random() % 12), 200);
        require_up_to_date(recording);
    }
    require_same_totals(read_all(recording.file.content()), recording.expected);
}

TEST_CASE("a follower that keeps near the present leaves the trace its history") {
    std::mt19937_64 random(5);
    Recording recording(512 * KiB);
    for (int round = 0; round < 100; ++round) {
        recording.churn(random, 1000, 50);
        require_up_to_date(recording);
    }
    std::vector<Call> kept;
    CHECK(read_all(recording.file.content(), &kept).dropped_calls > 0);
    // A call of these takes about 14 bytes, with the places between them.
    CHECK(kept.size() > 512 * KiB / 14 / 2);
}

TEST_CASE("a checkpoint that takes many steps is of one moment, though the follower is asked in between") {
    std::mt19937_64 random(6);
    Recording recording(64 * KiB);
    for (int round = 0; round < 8; ++round) {
        for (int part = 0; part < 20; ++part) {
            recording.churn(random, 1000, 80000);
            CHECK(recording.follower.ask([](const State& state) { return state.calls; }) == recording.calls.size());
        }
        require_same_totals(read_all(recording.file.content(), nullptr, Start::latest_checkpoint), recording.expected);
    }
    CHECK(recording.expected.ledger.allocations[Ledger::pointers].size() > 30000);
}

TEST_CASE("a free is never seen before the allocation that another thread handed over") {
    constexpr uint64_t count = 30000;
    Store store({}, 64 * KiB);
    Follower follower(store);
    Lane lanes[2] = {{store, 0}, {store, 1}};
    std::atomic<uint64_t> allocated = 0;
    std::atomic<uint64_t> freed = 0;
    const auto record = [&](Lane& lane, Call call) {
        call.start = call.end = store.clock().now();
        lane.append(call);
    };
    const std::jthread allocator([&] {
        for (uint64_t i = 1; i <= count; allocated = i++) record(lanes[0], make_call(CallId::cudaMalloc, {i << 9, 1}));
    });
    const std::jthread freer([&] {
        for (uint64_t i = 1; i <= count; freed = i++) {
            while (allocated < i) std::this_thread::yield();
            record(lanes[1], make_call(CallId::cudaFree, {i << 9}));
        }
    });
    const auto live_bytes = [](const State& state) { return state.ledger.live_bytes; };
    while (freed < count) follower.ask(live_bytes);
    CHECK(follower.ask(live_bytes) == 0);
    CHECK(follower.ask([](const State& state) { return state.calls; }) == 2 * count);
}

TEST_CASE("a file that could not grow for a while gets what was recorded meanwhile") {
    const int steps = GENERATE(3000, 250000);
    std::mt19937_64 random(7);
    Recording recording(256 * MiB);
    recording.churn(random, 1000, 100);
    {
        const NoDescriptors none;
        recording.churn(random, steps, 100);
    }
    const State stalled = read_all(recording.file.content());
    CHECK(stalled.process.header.abandoned == EMFILE);
    CHECK(stalled.calls >= 1000);
    require_up_to_date(recording);

    recording.churn(random, 4000, 100);
    const State resumed = read_all(recording.file.content());
    CHECK((resumed.process.header.abandoned == 0 && resumed.process.header.past_stall == EMFILE));
    require_same_totals(resumed, recording.expected);
    // Memory keeps only so much, and past that the oldest calls go.
    CHECK((resumed.dropped_calls > 0) == (steps == 250000));
}

TEST_CASE("a writer goes on, past the limit too, while another thread keeps the follower") {
    std::mt19937_64 random(8);
    Recording recording(64 * KiB);
    recording.follower.ask([&](const State&) { std::thread([&] { recording.churn(random, 20000, 50); }).join(); });
    CHECK(recording.calls.size() == 20000);
    require_up_to_date(recording);
}
