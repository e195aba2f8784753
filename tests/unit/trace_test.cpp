#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/unit/recording.hpp"
#include "tracer/diagnosis/verdict.hpp"

using namespace cuguard;
using namespace cuguard::test;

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

TEST_CASE("a structure that has gained members still loads, however long it is") {
    const std::string text(GENERATE(0, 120, 130, 20000), 'x');
    Saver saver;
    saver.structure([&](Saver& io) { io(5, text); });
    saver(7);
    std::vector<uint8_t> bytes(saver.bytes().begin(), saver.bytes().end());
    bytes.resize(bytes.size() + varint::slack);

    Loader loader({bytes.data(), saver.bytes().size()});
    int first = 0;
    std::string second;
    int gained = 99;
    loader.structure([&](Loader& io) { io(first, second, gained); });
    CHECK(std::tuple(first, second, gained, loader.take<int>()) == std::tuple(5, text, 99, 7));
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
    read_all(recording.file.content(), &calls);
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
        const State state = read_all(bytes, &kept);
        require_same_totals(state, recording.expected);
        REQUIRE(std::ranges::equal(kept, std::span(recording.calls).subspan(state.dropped_calls), same));
        REQUIRE(bytes.size() <= limit);
        require_same_totals(read_all(bytes, nullptr, Start::latest_checkpoint), recording.expected);
    }
    CHECK(read_all(recording.file.content()).dropped_calls > 0);
}

TEST_CASE("live allocations stay exact even if they alone exceed the limit") {
    std::mt19937_64 random(2);
    Recording recording(64 * KiB);
    recording.churn(random, 40000, 20000);
    const State state = read_all(recording.file.content());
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
            diagnose(read_all(damaged));
        } catch (const InputError&) {
            ++refused;
        }
    }
    CHECK((refused > 0 && refused < 600));
}

TEST_CASE("notes of any length are read back, wherever they fall in a chunk") {
    std::mt19937_64 random(4);
    Recording recording(256 * MiB);
    std::vector<size_t> lengths;
    for (int i = 0; i < 300; ++i) {
        recording.churn(random, static_cast<int>(random() % 200), 50);
        lengths.push_back(random() % (i % 10 == 0 ? 200000 : 3000));
        recording.lanes[0].append(to_note(fact::Told{std::string(lengths.back(), 'x')}), recording.expected.last_time);
    }
    const std::string bytes = recording.file.content();
    const Bytes source(bytes);
    Reader reader(source);
    std::vector<size_t> read;
    while (const Event* event = reader.next()) {
        if (event->kind == Event::Kind::note) read.push_back(from_note<fact::Told>(event->note)->cause.size());
    }
    CHECK(read == lengths);
}
