// libFuzzer's entry point for everything that reads users' input. FUZZ_TARGET names which: trace, size, time or card.
#include <cstdlib>

#include "tests/unit/calls.hpp"
#include "tools/sim/card.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/growth.hpp"
#include "tracer/diagnosis/verdict.hpp"

namespace {

using namespace cuguard;

void require(bool condition) {
    if (!condition) std::abort();
}

/// The input has no schema, so that mutations are not wasted on it.
std::string with_schema(std::string_view input) {
    static const std::string schema = format::schema();
    format::Header header{};
    input.remove_prefix(input.copy(reinterpret_cast<char*>(&header), sizeof header));
    std::string trace = std::string(reinterpret_cast<char*>(&header), format::schema_offset(header.version)) + schema;
    trace.resize(2 * format::page);
    return trace.append(input);
}

void read_trace(std::string_view input) {
    const std::string bytes = with_schema(input);
    const test::Bytes source(bytes);
    Reader reader(source);
    State state(reader);
    while (const Event* event = reader.next()) {
        state.apply(*event);
        if (event->kind == Event::Kind::call && state.calls % 16 == 0) describe(event->call);
    }
    for (const PoolSummary& pool : state.pools()) notable_growth_in(pool);
    for (const Verdict& verdict : unrecovered(diagnose(state))) {
        for (const std::string& line : lines_of(verdict)) require(printable(line) == line);
    }
}

void read_size(std::string_view text) {
    const Amount amount = parse_amount(text);
    require(amount.share >= 0 && amount.share <= 1 && amount == parse_amount(" " + lowercase(text)));
    if (amount.bytes != UINT64_MAX) require(parse_size(std::to_string(amount.bytes) + "B") == amount.bytes);
}

void read_time(std::string_view text) {
    const auto time = parse_time(text);
    require(time.count() >= 0 && parse_time(std::to_string(time.count()) + "ms") == time);
}

void read_card(std::string_view text) {
    const sim::Card card = sim::parse_card(text);
    try {
        require(sim::parse_card(to_string(card)) == card);
    } catch (const InputError&) {
        require(false);
    }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    static const std::map<std::string_view, void (*)(std::string_view)> targets = {
        {"trace", read_trace}, {"size", read_size}, {"time", read_time}, {"card", read_card}};
    static const auto target = targets.at(std::getenv("FUZZ_TARGET"));
    try {
        target({data, size});
    } catch (const InputError& error) {
        require(printable(error.what()) == error.what());
    }
    return 0;
}
