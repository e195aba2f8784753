// The parts of --json output that commands share. docs/reports.md describes it.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/common/breakdown.hpp"
#include "tools/common/traces.hpp"

namespace cuguard {

using Json = nlohmann::ordered_json;

/// Null if it is empty.
Json text_json(std::string_view text);

template <class Value>
Json optional_json(const std::optional<Value>& value) {
    if (!value) return {};
    return *value;
}

/// A visitor for a fact's `fields` that adds each member to an object. One that is absent is null.
struct JsonWriter {
    Json& object;

    void operator()(const fact::Environment::Variables& variables) const;
    void operator()(const char* key, const std::string& text) const { object[key] = text_json(text); }
    void operator()(const char* key, std::integral auto value) const { object[key] = value; }
    template <class Value>
    void operator()(const char* key, const std::optional<Value>& value) const {
        object[key] = nullptr;
        if (value) (*this)(key, *value);
    }
    template <class Enum>
        requires std::is_enum_v<Enum>
    void operator()(const char* key, Enum value) const {
        object[key] = text_json(word(value));
    }
};

template <Fact F>
Json fact_json(const F& fact) {
    Json object = Json::object();
    const JsonWriter writer{object};
    F::fields(fact, writer);
    return object;
}

/// The object with `schema`, `simulated`, `processes` and `failures`.
Json summary_json(std::span<const Trace> traces, const FrameNamer& namer);

Json failure_json(const State& state, const Verdict& verdict, const FrameNamer& namer);
Json stack_json(const State& state, const Stack& stack, const FrameNamer& namer);

void print_json(const Json& json);

}  // namespace cuguard
