#include <catch2/catch_test_macros.hpp>

#include "tracer/state/evidence.hpp"

namespace cuguard {
namespace {

using Fields = decltype(Note::fields);

/// Whether a note comes back unchanged from its struct.
template <Fact F>
bool survives(const char* topic, const Fields& fields) {
    const std::optional<F> fact = from_note<F>({topic, fields});
    return fact && to_note(*fact).topic == topic && to_note(*fact).fields == fields;
}

/// Each of the blank-separated keys, with a value that every type but an enum can hold.
Fields ones(std::string_view keys) {
    Fields fields;
    for (const std::string_view key : split(keys, " ")) fields.emplace_back(key, "1");
    return fields;
}

TEST_CASE("every released topic and key keeps its spelling") {
    CHECK(survives<fact::Process>("process", ones("cuguard program parent script host rank simulated fix reserve "
                                                  "limit retry_ms parent_call parent_origin")));
    CHECK(survives<fact::Environment>("environment", {{"CUDA_VISIBLE_DEVICES", ""}, {"LD_LIBRARY_PATH", "/opt"}}));
    CHECK(survives<fact::Device>("device", ones("device total name capability compute_mode uuid")));
    CHECK(survives<fact::Module>("module", ones("path build_id id")));
    CHECK(survives<fact::Cell>("cell", ones("file number")));
    CHECK(survives<fact::ContextEnded>("context-ended", ones("device")));
    CHECK(survives<fact::Load>("load", ones("library error depth stack")));
    CHECK(survives<fact::Intervention>("intervention", ones("kind text")));
    CHECK(survives<fact::BlindSpot>("blind-spot", ones("library")));
    CHECK(survives<fact::Told>("told", ones("cause")));
    CHECK(survives<fact::Probe>("probe", ones("call status library unsupported destroyed late exiting")));
    CHECK(
        survives<fact::Driver>("probe.driver", ones("context_status error log path loaded_as version version_status")));
    CHECK(survives<fact::Library>("probe.library", ones("path loaded_as version cuda")));
    CHECK(survives<fact::Framework>("probe.framework", ones("name path")));
    CHECK(survives<fact::Copy>("probe.copy", ones("path")));
    CHECK(survives<fact::Machine>("probe.machine", ones("kernel_module gpu_nodes denied container")));
    CHECK(survives<fact::Host>("probe.host",
                               ones("address_limit lock_limit address_use available cgroup_limit cgroup_use")));
    CHECK(survives<fact::Cache>("probe.cache", ones("path problem")));
    CHECK(survives<fact::Nvml>("probe.nvml", ones("driver gpus total free compute_mode no_context error")));
    CHECK(survives<fact::Holder>("probe.nvml.holder", ones("pid bytes self graphics name parent user")));
    CHECK(survives<fact::Holder>("probe.nvml.holder", {{"pid", "7"}, {"state", "stopped"}, {"role", "same job"}}));
    CHECK(survives<fact::Holder>("probe.nvml.holder", {{"pid", "7"}, {"state", "zombie"}}));
}

TEST_CASE("what cannot be read is absent, and what is unknown is ignored") {
    const Note note{"probe.nvml.holder", {{"pid", "12"}, {"bytes", "-1"}, {"state", "dreaming"}, {"colour", "red"}}};
    CHECK(to_note(from_note<fact::Holder>(note).value()).fields == Fields{{"pid", "12"}});
    CHECK_FALSE(from_note<fact::Nvml>(note));
}

TEST_CASE("evidence that two threads gathered at once counts once") {
    Evidence evidence;
    for (const uint64_t free : {100, 200}) {
        evidence.add(to_note(fact::Nvml{.free = free}));
        evidence.add(to_note(fact::Holder{.pid = 5, .bytes = 300}));
        evidence.add(to_note(fact::Holder{.pid = 6, .bytes = 400}));
    }
    Evidence restored;
    for (const Note& note : evidence.notes()) restored.add(note);
    CHECK(restored.nvml.value().free == 100);
    CHECK(restored.holders.size() == 2);
}

}  // namespace
}  // namespace cuguard
