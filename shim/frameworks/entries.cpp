// Notes the Python line that sends a framework's own threads to work.
//
// The import through which Python's side calls the framework is pointed at a stub in arch/entries.S. That calls the
// router here, and then jumps to the real function, so no frame of ours stays beneath it.
#include "shim/frameworks/pool_hooks.hpp"
#include "shim/interpose/arch/wrapper_count.hpp"
#include "shim/interpose/entry.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {

extern "C" [[gnu::visibility("hidden")]] char cuguard_framework_entries[][32];

namespace {

/// The stub keeps only the integer registers, so none of these may take a floating-point argument.
struct FrameworkEntry {
    PoolKind kind;
    std::string_view name;
};

constexpr FrameworkEntry entries[] = {
    {PoolKind::pytorch,
     "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"},
    {PoolKind::pytorch,
     "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b"},
    {PoolKind::tensorflow, "TFE_Execute"},
    {PoolKind::tensorflow, "TF_SessionRun"},
};
static_assert(std::size(entries) == CUGUARD_FRAMEWORK_ENTRY_COUNT);

constinit void* targets[std::size(entries)]{};

size_t index_of(std::string_view name) { return std::ranges::find(entries, name, &FrameworkEntry::name) - entries; }

bool is_entry(const char* name) { return index_of(name) < std::size(entries); }

bool may_call_an_entry(const Module& module) {
    const std::string_view name = file_name(module.name());
    return name.starts_with("libtorch_python") || name.starts_with("_pywrap_tensorflow_internal") ||
           name.starts_with("lib_pywrap_tensorflow_common");
}

}  // namespace

void hook_entries(Modules all, const Module& module) {
    if (!may_call_an_entry(module)) return;
    for (const Import& import : module.imports(is_entry)) {
        const size_t index = index_of(import.name);
        void* target = target_of(all, module, import);
        if (target == nullptr || target == cuguard_framework_entries[index]) continue;
        if (targets[index] == nullptr) targets[index] = target;
        if (targets[index] == target) module.redirect(import.slot, cuguard_framework_entries[index]);
    }
}

extern "C" Route cuguard_route_framework_entry(void* /*first*/, void* /*second*/, uint32_t index,
                                               const void* /*caller*/) noexcept {
    // A checkpointed layer starts a backward pass inside the user's.
    if (!is_in_backward_pass()) {
        tell_pool_watch(
            [&](PoolWatch& watch, Recorder& recorder) { watch.note_caller(recorder, entries[index].kind); });
    }
    return {targets[index]};
}

}  // namespace cuguard::shim
