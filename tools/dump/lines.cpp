// The two formats with a line for each call: text and JSON Lines.
#include <fmt/compile.h>

#include "tools/common/json.hpp"
#include "tools/dump/printer.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard {
namespace {

constexpr std::pair<Call::Flag, std::string_view> marks[] = {
    {Call::retried, "retried"}, {Call::refused, "refused"}, {Call::injected, "injected"}, {Call::pending, "pending"}};

class Text final : public Printer {
    void call(const Call& call, const State& state) override {
        if (call.is(Call::in_pool)) return refusal(call, state);
        start_line(call.start, call.place.thread, state);
        print(FMT_COMPILE("{:{}}{}"), "", 2 * call.depth, describe(call));
        if (!call.is(Call::started))
            print(FMT_COMPILE(" in {}"), format_time(state.process.duration(call.end - call.start)));
        if (call.place.device != no_device) print(FMT_COMPILE(", GPU {}"), call.place.device);
        if (call.info().space != Space::none && call.depth == 0)
            print(FMT_COMPILE(", {} live"), format_size(state.ledger.live_bytes));
        if (call.memory.total != 0) {
            const auto size = [](uint64_t bytes) { return bytes == Memory::unknown ? "?" : format_size(bytes); };
            const bool has_before = call.info().effect == Effect::create;
            print(FMT_COMPILE(", free {}{}"), has_before ? size(call.memory.free_before) + " -> " : "",
                  size(call.memory.free_after));
        }
        for (const auto& [flag, mark] : marks) {
            if (call.is(flag)) print(FMT_COMPILE(", {}"), mark);
        }
        end_line(", at ", call.stack, state);
    }

    /// Its `start` is only when the pool last granted something.
    void refusal(const Call& call, const State& state) {
        start_line(call.end, call.place.thread, state);
        print(FMT_COMPILE("{}, GPU {}"), describe(call), call.device());
        end_line(", at ", call.stack, state);
    }

    void tensor(const TensorEvent& tensor, const State& state) override {
        start_line(tensor.time, name_of(tensor.kind), state);
        print(FMT_COMPILE("tensor {}(pointer={:#x}, bytes={}), GPU {}"), tensor.is_free() ? "free" : "allocation",
              tensor.change.address, tensor.bytes(), tensor.device);
        if (tensor.allocated) print(FMT_COMPILE(", {} in tensors"), format_size(*tensor.allocated));
        end_line(tensor.is_free() ? ", made at " : ", at ", tensor.change.stack, state);
    }

    void note(const Note& note, const State& state) override {
        if (note.topic == fact::Module::topic) return;
        start_line(note.time, note.thread, state);
        print(FMT_COMPILE("# {}"), printable(note.topic));
        for (const auto& [key, value] : note.fields) print(FMT_COMPILE(" {}={}"), printable(key), shell_quoted(value));
        print(FMT_COMPILE("\n"));
    }

    void end_process(const Trace& trace) override {
        const Process& process = trace.state.process;
        print(FMT_COMPILE("# {} (pid {}{}) {}\n"), program_of(process), process.header.pid,
              process.simulated() ? ", on a simulated card" : "", describe_ending(process));
        origins_.clear();
    }

    void end_line(std::string_view before_origin, uint32_t stack, const State& state) {
        const std::string& origin = origins_.of(stack, state);
        print(FMT_COMPILE("{}{}\n"), origin.empty() ? "" : before_origin, origin);
    }

    /// `actor` is a thread or, since a tensor's is not recorded, a framework.
    void start_line(Ticks time, auto actor, const State& state) {
        const int64_t micros = state.process.duration(time).count() / 1000;
        print(FMT_COMPILE("{:4}.{:06} [{}] "), micros / 1'000'000, micros % 1'000'000, actor);
    }

    Origins origins_{[](const std::string& text) { return text; }};
};

/// Names and numbers of our own need no escaping, and a JSON library would take ten times as long over them.
class JsonLines final : public Printer {
    void call(const Call& call, const State& state) override {
        if (call.is(Call::in_pool)) return refusal(call, state);
        const CallInfo& row = call.info();
        const bool returned = !call.is(Call::started);
        print(FMT_COMPILE(R"({{"call":"{}","status":"{}","code":{},"depth":{},"args":{{)"), +row.name,
              returned ? status_name(row.api, call.status) : "never returned", call.status, call.depth);
        const char* comma = "";
        for (const uint64_t* next = call.values.data(); const auto& field : row.fields()) {
            const uint64_t value = *next++;
            if (field.output && (call.status != 0 || !returned)) continue;
            const char* quote = field.encoding == Encoding::pointer ? "\"" : "";
            print(FMT_COMPILE(R"({}"{}":{}{}{})"), std::exchange(comma, ","), +field.name, quote,
                  describe(field.encoding, value), quote);
        }
        print(FMT_COMPILE(R"(}},"pid":{},"thread":{},"time_ns":{},"duration_ns":{},"live_bytes":{})"),
              state.process.header.pid, call.place.thread, state.process.duration(call.start).count(),
              state.process.duration(call.end - call.start).count(), state.ledger.live_bytes);
        call.place.device != no_device ? print(FMT_COMPILE(R"(,"device":{})"), call.place.device)
                                       : print(FMT_COMPILE(R"(,"device":null)"));
        if (call.memory.total != 0) print(FMT_COMPILE(R"(,"total":{})"), call.memory.total);
        if (call.memory.free_before != Memory::unknown)
            print(FMT_COMPILE(R"(,"free_before":{})"), call.memory.free_before);
        if (call.memory.free_after != Memory::unknown)
            print(FMT_COMPILE(R"(,"free_after":{})"), call.memory.free_after);
        for (const auto& [flag, mark] : marks) {
            if (call.is(flag)) print(FMT_COMPILE(R"(,"{}":true)"), mark);
        }
        end_object(call.stack, state);
    }

    /// It has the keys that every call has.
    void refusal(const Call& call, const State& state) {
        print(FMT_COMPILE(R"({{"call":"{}","status":"no room","code":{},"depth":0,"args":{{"bytes":{}}},"thread":{})"),
              call.name(), call.status, call.bytes(), call.place.thread);
        print_moment_in_pool(call.end, call.device(), state);
        end_object(call.stack, state);
    }

    void tensor(const TensorEvent& tensor, const State& state) override {
        print(FMT_COMPILE(R"({{"call":"tensor {}","status":"done","code":0,"depth":0,)"),
              tensor.is_free() ? "free" : "allocation");
        print(FMT_COMPILE(R"("args":{{"pointer":"{:#x}","bytes":{}}},"thread":null,"framework":"{}")"),
              tensor.change.address, tensor.bytes(), name_of(tensor.kind));
        if (tensor.allocated) print(FMT_COMPILE(R"(,"allocated_bytes":{})"), *tensor.allocated);
        print_moment_in_pool(tensor.time, tensor.device, state);
        end_object(tensor.change.stack, state);
    }

    void print_moment_in_pool(Ticks time, int device, const State& state) {
        print(FMT_COMPILE(R"(,"pid":{},"time_ns":{},"duration_ns":0,"live_bytes":{},"device":{},"in_pool":true)"),
              state.process.header.pid, state.process.duration(time).count(), state.ledger.live_bytes, device);
    }

    void end_object(uint32_t stack, const State& state) {
        if (stack != 0) print(FMT_COMPILE(R"(,"origin":{})"), origins_.of(stack, state));
        print(FMT_COMPILE("{}}}\n"), state.process.simulated() ? R"(,"simulated":true)" : "");
    }

    void end_process(const Trace& /*trace*/) override { origins_.clear(); }

    Origins origins_{[](const std::string& text) { return Json(text).dump(); }};
};

}  // namespace

std::unique_ptr<Printer> text_printer() { return std::make_unique<Text>(); }
std::unique_ptr<Printer> jsonl_printer() { return std::make_unique<JsonLines>(); }

}  // namespace cuguard
