#include "shim/record/stacks/stacks.hpp"

#include <sys/prctl.h>

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/module.hpp"
#include "shim/record/recording.hpp"
#include "shim/record/stacks/native.hpp"
#include "shim/record/stacks/python.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard::shim {
namespace {

/// A module that has been in a stack.
struct Unwound {
    std::string name;
    fact::Module description;

    bool is(const Module& module) const { return name == module.name() && description.build_id == module.build_id(); }
};

/// By their addresses. Only for use inside with_modules, whose lock guards it.
std::map<uintptr_t, Unwound>& unwound_modules() {
    static auto& modules = *new std::map<uintptr_t, Unwound>;
    return modules;
}

/// After a dlclose, addresses may mean something else.
[[gnu::noinline]] void forget_addresses(StackCache& cache) noexcept {
    aside([&] {
        const uint32_t now = unloads;
        cache.ids.clear();
        with_modules([](Modules modules) {
            const auto has_gone = [&](const auto& entry) {
                const Module* there = module_at(modules, reinterpret_cast<const void*>(entry.first));
                return there == nullptr || there->begin() != entry.first || !entry.second.is(*there);
            };
            if (std::erase_if(unwound_modules(), has_gone) > 0) distrust_unwinding_cache();
        });
        cache.valid_at = now;
    });
}

/// Each pair of frames takes one multiplication, and none waits for another's.
uint64_t digest_of(std::span<void* const> frames) {
    uint64_t digest = frames.size();
    uint64_t salt = 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < frames.size(); i += 2, salt += 0xc2b2ae3d27d4eb4f) {
        const auto second = reinterpret_cast<uintptr_t>(frames[std::min(i + 1, frames.size() - 1)]);
        const auto product = static_cast<unsigned __int128>(reinterpret_cast<uintptr_t>(frames[i]) ^ salt) *
                             (second ^ std::rotl(salt, 29));
        digest += static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
    return digest;
}

const fact::Module& description_of(const Module& module) {
    const auto [entry, added] = unwound_modules().try_emplace(module.begin());
    if (added) entry->second = {std::string(module.name()), {module.path(), module.build_id()}};
    return entry->second.description;
}

void add_native_frames(std::span<void* const> addresses, Modules modules, DescribedStack& into) {
    std::vector<const Module*> listed;
    for (void* address : addresses) {
        const Module* module = module_at(modules, address);
        if (module == nullptr) {
            into.stack.native.push_back({0, reinterpret_cast<uintptr_t>(address)});
            continue;
        }
        if (module->is_cuguard()) continue;
        const size_t index = std::ranges::find(listed, module) - listed.begin();
        if (index == listed.size()) {
            listed.push_back(module);
            into.modules.push_back(description_of(*module));
        }
        into.stack.native.push_back(
            {static_cast<uint32_t>(index + 1), reinterpret_cast<uintptr_t>(address) - module->bias()});
    }
}

void describe(std::span<void* const> addresses, bool with_python, DescribedStack& into) {
    if (!addresses.empty()) with_modules([&](Modules modules) { add_native_frames(addresses, modules, into); });
    if (with_python) into.stack.python = python_stack(into.converted_texts);
    if (char name[17] = {}; prctl(PR_GET_NAME, name) == 0)
        into.stack.thread_name = into.converted_texts.emplace_back(name);
}

[[gnu::noinline]] uint32_t look_up(Recorder& recorder, uint64_t digest, std::span<void* const> addresses) noexcept {
    std::optional<uint32_t> id;
    aside([&] {
        StackTable& table = recorder.recording.stacks;
        id = table.find(digest, recorder.stacks.valid_at);
        if (!id) {
            DescribedStack described;
            describe(addresses, recorder.settings.python_stacks, described);
            recorder.recording.cells.see(recorder, described.stack);
            id = table.add(digest, recorder.stacks.valid_at, described);
        }
        recorder.stacks.remember(digest, *id);
    });
    return id.value_or(0);
}

}  // namespace

uint32_t take_stack(Recorder& recorder) noexcept {
    const Settings& settings = recorder.settings;
    if (!settings.native_stacks && !settings.python_stacks) return 0;
    const ListUse use;
    if (use.would_wait()) [[unlikely]] {
        return 0;
    }
    StackCache& cache = recorder.stacks;
    if (cache.valid_at != unloads.load(std::memory_order_relaxed)) [[unlikely]] {
        forget_addresses(cache);
    }
    int& error = errno;
    const int saved_error = error;
    const std::span addresses(cache.addresses.data(), settings.native_stacks ? native_frames(cache.addresses) : 0);
    error = saved_error;

    uint64_t digest = digest_of(addresses);
    if (settings.python_stacks) digest_python_stack(digest);
    digest ^= digest >> 32;
    const auto known = cache.ids.find(digest);
    return known != cache.ids.end() ? known->second : look_up(recorder, digest, addresses);
}

uint32_t take_python_stack(Recorder& recorder, uint64_t digest, DescribedStack& described) {
    StackTable& table = recorder.recording.stacks;
    const uint32_t now = unloads;
    describe({}, true, described);
    recorder.recording.cells.see(recorder, described.stack);
    const std::optional<uint32_t> known = table.find(digest, now);
    return known ? *known : table.add(digest, now, described);
}

std::string current_origin(Recorder& recorder) {
    const Settings& settings = recorder.settings;
    StackCache& cache = recorder.stacks;
    const ListUse use;
    if (use.would_wait()) return {};
    if (cache.valid_at != unloads) forget_addresses(cache);
    const std::span addresses(cache.addresses.data(), settings.native_stacks ? native_frames(cache.addresses) : 0);
    DescribedStack described;
    describe(addresses, settings.python_stacks, described);
    recorder.recording.cells.see(recorder, described.stack);

    State state;
    state.cells = recorder.recording.cells.numbers();
    for (const fact::Module& module : described.modules) state.modules.emplace(state.modules.size() + 1, module);
    return origin_of(state, described.stack);
}

}  // namespace cuguard::shim
