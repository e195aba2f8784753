// The hooks on cuGetProcAddress and cudaGetDriverEntryPoint. The driver chooses a variant by version and flags; we
// only work out which one it chose. A variant that we do not know is handed out as it is.
#include "shim/interpose/module.hpp"
#include "shim/interpose/own_work.hpp"
#include "shim/interpose/scope.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

using Resolver = int (*)(const char*, void**, uint64_t, uint64_t, uint64_t);

constexpr uint64_t legacy_stream = 1;
constexpr uint64_t per_thread_stream = 2;

struct Variant {
    Entry entry;
    int since;
    bool per_thread;
};

std::vector<Variant> variants_of(std::string_view name) {
    if (name == "cuGetProcAddress")
        return {{Entry::cuGetProcAddress, 11030, false}, {Entry::cuGetProcAddress_v2, 12000, false}};
    std::vector<Variant> variants;
    for (size_t id = 0; id < call_count; ++id) {
        const CallInfo& row = call_table[id];
        // No driver answers to a full name today, but if one does, it means that variant.
        if (row.api == Api::driver && std::string_view(row.name).starts_with(name) &&
            (row.base_name() == name || row.name == name)) {
            variants.push_back({static_cast<Entry>(id), row.since, row.per_thread_stream()});
        }
    }
    return variants;
}

/// `ask`, if not null, is the driver's resolver.
void* substitute(const char* name, void* function, const void* resolver, Resolver ask, bool per_thread) {
    // A driver that is not linked SYMBOLIC takes the address of our export for its own.
    if (const auto entry = exported_entry(function)) return wrap(*entry, linked_target(*entry, resolver));
    std::vector<Variant> variants = variants_of(name);
    if (variants.empty() || unwrap(function) != nullptr) return function;
    // Where both twins have one address, the one that was asked for is meant.
    std::ranges::stable_sort(variants, {}, [&](const Variant& variant) { return variant.per_thread != per_thread; });

    auto chosen = variants.end();
    with_modules([&](Modules modules) {
        const Module* driver = module_at(modules, function);
        if (driver == nullptr) return;
        chosen =
            std::ranges::find(variants, function, [&](const Variant& v) { return driver->find(name_of(v.entry)); });
    });
    // NVIDIA does not promise that the answer is an exported address. But a function that is also the answer at the
    // version which introduced a variant must have that variant's signature.
    if (chosen == variants.end() && ask != nullptr) {
        chosen = std::ranges::find(variants, function, [&](const Variant& variant) {
            void* answer = nullptr;
            const int status =
                ask(name, &answer, variant.since, variant.per_thread ? per_thread_stream : legacy_stream, 0);
            return status == 0 ? answer : nullptr;
        });
    }
    return chosen != variants.end() ? wrap(chosen->entry, function) : function;
}

void replace_answer(int status, const char* name, void** function, Target target, Resolver ask,
                    bool per_thread) noexcept {
    if (status != 0 || name == nullptr || function == nullptr || *function == nullptr) return;
    quietly([&] { *function = substitute(name, *function, unpack(target), ask, per_thread); });
}

}  // namespace

int driver_resolver(const char* name, void** function, uint64_t version, uint64_t flags, uint64_t status,
                    Target target) {
    const auto real = unpack<Resolver>(target);
    const int result = real(name, function, version, flags, status);
    replace_answer(result, name, function, target, real, (flags & per_thread_stream) != 0);
    return result;
}

int runtime_resolver(const char* name, void** function, uint64_t third, uint64_t fourth, uint64_t fifth,
                     Target target) {
    const int result = unpack<Resolver>(target)(name, function, third, fourth, fifth);
    replace_answer(result, name, function, target, nullptr, false);
    return result;
}

}  // namespace cuguard::shim
