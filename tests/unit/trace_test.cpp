#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>
#include <random>

#include "tests/unit/calls.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/trace/archive.hpp"
#include "tracer/trace/lane.hpp"
#include "tracer/trace/store.hpp"

using namespace cuguard;
using namespace cuguard::test;

namespace {

std::vector<uint8_t> saved(const auto&... values) {
    Saver saver;
    saver(values...);
    return saver.bytes();
}

/// Writes through several lanes, and folds the same events directly.
struct Recording {
    explicit Recording(uint64_t limit) : store(file.path, limit) {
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
            const bool live = expected.ledger.allocations[0].contains(pointer);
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
    std::deque<Lane> lanes;
    State expected;
    std::vector<Call> calls;
};

State fold(std::string_view bytes, std::vector<Call>* calls = nullptr) {
    const Bytes source(bytes);
    Reader reader(source);
    State state(reader);
    while (const Event* event = reader.next()) {
        state.apply(*event);
        if (calls != nullptr && event->kind == Event::Kind::call) calls->push_back(event->call);
    }
    return state;
}

bool same(const Call& a, const Call& b) {
    const auto fields = [](Call call) {
        std::fill(call.values.begin() + call.info().field_count, call.values.end(), 0);
        return saved(call);
    };
    return fields(a) == fields(b);
}

void require_same_totals(const State& actual, const State& expected) {
    REQUIRE(actual.calls == expected.calls);
    REQUIRE(actual.ledger.peak_bytes == expected.ledger.peak_bytes);
    REQUIRE(actual.ledger.live_bytes == expected.ledger.live_bytes);
    REQUIRE(saved(actual.ledger.gpus, actual.ledger.sites) == saved(expected.ledger.gpus, expected.ledger.sites));
    REQUIRE(actual.failures.list.size() == expected.failures.list.size());
    for (size_t i = 0; i < actual.failures.list.size(); ++i) {
        REQUIRE(actual.failures.list[i].count == expected.failures.list[i].count);
        REQUIRE(same(actual.failures.list[i].first, expected.failures.list[i].first));
    }
}

}  // namespace

TEST_CASE("varints of every length") {
    for (int bits = 0; bits <= 64; ++bits) {
        const uint64_t value = bits == 64 ? UINT64_MAX : (uint64_t{1} << bits) - 1;
        uint8_t buffer[varint::slack] = {};
        uint8_t* out = buffer;
        varint::put(out, value);
        const uint8_t* in = buffer;
        CHECK(varint::get(in) == value);
        CHECK(in == out);
        CHECK(out - buffer == std::clamp((bits + 6) / 7, 1, 9));
        CHECK(varint::unzigzag(varint::zigzag(static_cast<int64_t>(value))) == static_cast<int64_t>(value));
    }
}

TEST_CASE("a structure that has gained members still loads") {
    std::vector<uint8_t> bytes = saved(Tally{5, 6}, 7);
    const size_t size = bytes.size();
    bytes.resize(size + varint::slack);
    Block grown{.object = 99};
    int after = 0;
    Loader({bytes.data(), size})(grown, after);
    CHECK(saved(grown, after) == saved(Block{5, 6, 99, 0}, 7));
}

TEST_CASE("property: any call is read back as it was written, in order") {
    std::mt19937_64 random(1);
    Recording recording(256 * MiB);
    const auto any = [&] { return random() >> (random() % 64); };
    for (int i = 0; i < 20000; ++i) {
        Call call{.id = static_cast<CallId>(random() % call_count),
                  .flags = static_cast<uint8_t>(random() % 32),
                  .depth = static_cast<uint8_t>(random() % 6),
                  .status = static_cast<int>(any()),
                  .stack = static_cast<uint32_t>(any()),
                  .place = {static_cast<uint32_t>(random() % 9), static_cast<int>(random() % 3) - 1, any()}};
        if (random() % 2 == 0) call.memory = {any() | 1, any(), Memory::unknown};
        for (uint64_t* value = call.values.data(); const auto& field : call.info().fields()) {
            *value++ = field.role == Role::device            ? random() % 8
                       : field.encoding == Encoding::integer ? static_cast<int32_t>(any())
                                                             : any();
        }
        recording.add(call);
    }
    std::vector<Call> calls;
    fold(recording.file.content(), &calls);
    CHECK(std::ranges::equal(calls, recording.calls, same));
}

TEST_CASE("property: past the limit the oldest calls go, and the totals stay exact") {
    const uint64_t limit = GENERATE(64 * KiB, 200 * KiB);
    const uint64_t pointers = GENERATE(10, 300);
    std::mt19937_64 random(limit + pointers);
    Recording recording(limit);
    for (int round = 0; round < 12; ++round) {
        recording.churn(random, 4000, pointers);
        const std::string bytes = recording.file.content();
        std::vector<Call> kept;
        const State state = fold(bytes, &kept);
        require_same_totals(state, recording.expected);
        REQUIRE(std::ranges::equal(kept, std::span(recording.calls).subspan(state.dropped_calls), same));
        REQUIRE(bytes.size() <= limit);
    }
    CHECK(fold(recording.file.content()).dropped_calls > 0);
    require_same_totals(recording.store.fold(), recording.expected);
}

TEST_CASE("live allocations stay exact even if they alone exceed the limit") {
    std::mt19937_64 random(2);
    Recording recording(64 * KiB);
    recording.churn(random, 40000, 20000);
    const State state = fold(recording.file.content());
    CHECK(state.dropped_calls > 0);
    CHECK(state.ledger.allocations[0].size() > 9000);
    require_same_totals(state, recording.expected);
}

TEST_CASE("a trace that is cut at any byte gives what precedes the cut, and says so") {
    Recording recording(256 * MiB);
    for (uint64_t i = 1; i < 600; ++i) recording.add(make_call(CallId::cudaMalloc, {i << 30, i << 20}));
    const std::string bytes = recording.file.content();
    size_t most = 0;
    for (size_t length = 0; length < bytes.size(); length += length < 200 || length > 8100 ? 1 : 97) {
        const Bytes source(std::string_view(bytes).substr(0, length));
        if (length < sizeof(format::Header)) {
            REQUIRE_THROWS_AS(Reader(source), InputError);
            continue;
        }
        Reader reader(source);
        size_t count = 0;
        bool intact = true;
        while (const Event* event = reader.next()) intact &= event->call[Role::bytes] == ++count << 20;
        REQUIRE((reader.cut_short() && intact && count >= most));
        most = count;
    }
    CHECK(most == 599);
}

TEST_CASE("property: a damaged trace is read or refused, and nothing else") {
    std::mt19937_64 random(3);
    Recording recording(64 * KiB);
    recording.churn(random, 6000, 50);
    const std::string bytes = recording.file.content();
    int refused = 0;
    for (int trial = 0; trial < 600; ++trial) {
        std::string damaged = bytes;
        for (int i = 0; i < 3; ++i)
            damaged[trial % 8 == 0 ? random() % 80 : 8192 + random() % (bytes.size() - 8192)] =
                static_cast<char>(random());
        try {
            diagnose(fold(damaged));
        } catch (const InputError&) {
            ++refused;
        }
    }
    CHECK((refused > 0 && refused < 600));
}
