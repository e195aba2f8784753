#include "tests/unit/recording.hpp"

using namespace cuguard;
using namespace cuguard::test;
using enum CallId;

namespace {

std::vector<uint8_t> checkpoint_of(State& state) {
    CheckpointWriter writer(state);
    while (!writer.step()) {
    }
    return {writer.output().begin(), writer.output().end()};
}

State loaded(std::vector<uint8_t> bytes) {
    const size_t length = bytes.size();
    bytes.resize(length + varint::slack);
    State state;
    load_checkpoint(std::span(bytes).first(length), state);
    state.ledger.finish_loading();
    state.failures.finish_loading(state.ledger);
    return state;
}

/// Any call, on so few objects that they often meet.
Event random_event(std::mt19937& random, Ticks time) {
    const auto device = static_cast<int>(random() % 2);
    Call call{.id = static_cast<CallId>(random() % call_count),
              .flags = static_cast<uint8_t>(random() % 8 == 0 ? Call::started : 0),
              .depth = static_cast<uint8_t>(random() % 4 == 0),
              .status = random() % 10 == 0 ? 2 : 0,
              .stack = static_cast<uint32_t>(random() % 3),
              .place = {static_cast<uint32_t>(1 + random() % 2), device, 1 + random() % 3},
              .start = time - random() % 3,
              .end = time};
    if (random() % 4 == 0) call.memory = {1000, 900, 800 + random() % 100};
    for (size_t i = 0; i < call.info().field_count; ++i) call.values[i] = random() % 4;
    return {.kind = Event::Kind::call, .time = time, .call = call};
}

}  // namespace

TEST_CASE("property: a state that is saved and loaded goes on as if it had not been") {
    for (unsigned seed = 0; seed < 30; ++seed) {
        std::mt19937 random(seed);
        State whole;
        State interrupted;
        for (Ticks time = 10; time < 500; ++time) {
            const Event event = random_event(random, time);
            whole.apply(event);
            interrupted.apply(event);
            if (time % 50 == 0) interrupted = loaded(checkpoint_of(interrupted));
        }
        require_same_totals(interrupted, whole);
        CHECK(interrupted.ledger.open_captures.size() == whole.ledger.open_captures.size());
        CHECK(interrupted.ledger.open_creates.size() == whole.ledger.open_creates.size());
        for (Ticks time = 0; time < 100; ++time) {
            const Call call = random_event(random, time).call;
            REQUIRE(interrupted.ledger.is_first_handle(call) == whole.ledger.is_first_handle(call));
        }
    }
}

TEST_CASE("a checkpoint keeps the facts, and a failure's evidence") {
    State state;
    Call failed = make_call(cudnnCreate, {});
    failed.status = 4000;
    state.apply({.kind = Event::Kind::call, .call = failed});
    for (Note note : {to_note(fact::Process{.program = "python"}), to_note(fact::Device{.device = 1, .total = 99}),
                      to_note(fact::Intervention{"wait", "waited"}), to_note(fact::Told{"card-filled"}),
                      to_note(fact::BlindSpot{"libx.so"}), to_note(fact::Probe{.call = "cudnnCreate", .status = 4000}),
                      to_note(fact::Holder{.pid = 7, .bytes = 5}), to_note(fact::Cell{"1.py", 3})}) {
        note.thread = failed.place.thread;
        state.apply(note);
    }
    const State again = loaded(checkpoint_of(state));
    CHECK(again.process.about.program == "python");
    CHECK(again.devices.at(1).total == 99);
    CHECK(again.interventions.at("wait").first.text == "waited");
    CHECK(again.told.at("card-filled") == 1);
    CHECK(again.cells.at("1.py") == 3);
    CHECK(again.blind_spots.at(0).library == "libx.so");
    CHECK(again.failures.list.at(0).evidence.holders.at(0).bytes == 5);
}

TEST_CASE("a checkpoint is read as the specification says, skipping what a later release adds") {
    Saver saver;
    const auto entry = [&](unsigned kind, const auto&... members) {
        saver(kind);
        saver.structure([&](Saver& io) { io(members...); });
    };
    entry(1, 12U, 34U, 500U, 700U, 0U, 0U, 0, std::string("a later member"));
    entry(99, std::string("a later kind"));
    entry(5, 1, 6000U, 500U, 700U);
    entry(8, 3U, 1, false, 0U, 500U, 1U, 700U, 2U);
    entry(9, 0U, 0x1000U, 500U, 30U, 0x100U, 0U, 1U, cudaMalloc, 0U);
    State state = loaded({saver.bytes().begin(), saver.bytes().end()});

    CHECK(state.calls == 12);
    CHECK(state.ledger.gpus.at(1).own_bytes == 500);
    CHECK(state.ledger.at_peak(state.ledger.sites.at(0)) == Tally{700, 2});
    Call later_free = make_call(cudaFree, {0x1000});
    later_free.start = later_free.end = 40;
    state.ledger.apply(later_free);
    CHECK(state.ledger.live_bytes == 0);
}
