#include "shim/record/stacks/stacks.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <utility>

#include "shim/interpose/module.hpp"
#include "shim/record/stacks/native.hpp"
#include "shim/record/stacks/python.hpp"
#include "shim/session.hpp"
#include "tracer/state/origin.hpp"
#include "tracer/trace/archive.hpp"

namespace cuguard::shim {
namespace {

constexpr size_t most_frames = 128;
/// Past this many, calls from new stacks are recorded without one, so that memory stays bounded.
constexpr size_t most_stacks = 100'000;
constexpr size_t most_cached = 4 * most_stacks;

/// A stack with its modules, numbered from 1 in order of appearance.
struct Described {
    Stack stack;
    std::vector<fact::Module> modules;
};

std::string identity(const Module& module) {
    return fmt::format("{} {} {}", module.begin(), module.name(), module.build_id());
}

/// The `module` note of each one that has been in a stack. Only for use inside with_modules, whose lock guards it.
std::map<std::string, fact::Module>& unwound_modules() {
    static auto& notes = *new std::map<std::string, fact::Module>;
    return notes;
}

/// After a dlclose, addresses may mean something else.
[[gnu::noinline]] void forget_addresses(StackCache& cache) noexcept {
    quietly([&] {
        const uint32_t now = unloads;
        cache.by_address.clear();
        with_modules([](Modules modules) {
            const auto is_known = [](const Module& module) { return unwound_modules().contains(identity(module)); };
            if (std::cmp_less(std::ranges::count_if(modules, is_known), unwound_modules().size()))
                distrust_unwinding_cache();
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

Described describe(std::span<void* const> frames, bool with_python) {
    Described result;
    with_modules([&](Modules modules) {
        std::vector<const Module*> seen;
        for (void* address : frames) {
            const Module* module = module_at(modules, address);
            if (module != nullptr && module->is_cuguard()) continue;
            if (module != nullptr && std::ranges::count(seen, module) == 0) {
                seen.push_back(module);
                fact::Module& note = unwound_modules()[identity(*module)];
                if (note.path.empty()) note = {module->path(), module->build_id()};
                result.modules.push_back(note);
            }
            const auto number = module != nullptr ? std::ranges::find(seen, module) - seen.begin() + 1 : 0;
            result.stack.native.push_back(
                {static_cast<uint32_t>(number),
                 reinterpret_cast<uintptr_t>(address) - (module != nullptr ? module->bias() : 0)});
        }
    });
    if (with_python) result.stack.python = python_stack();
    return result;
}

/// Gives the stack and its modules their ids, and records those that are new. The table's lock is held.
uint32_t enter(Recorder& recorder, Described described) {
    StackTable& table = recorder.session.stacks;
    std::vector<uint32_t> ids{0};
    for (fact::Module& module : described.modules) {
        const auto [entry, added] = table.modules.try_emplace(module.path + module.build_id, table.modules.size() + 1);
        module.id = entry->second;
        if (added) recorder.note(module);
        ids.push_back(entry->second);
    }
    Stack& stack = described.stack;
    for (NativeFrame& frame : stack.native) frame.module = ids[frame.module];
    if (stack.native.empty() && stack.python.empty()) return 0;

    Saver content;
    content(stack);
    const uint64_t digest =
        std::hash<std::string_view>{}({reinterpret_cast<const char*>(content.bytes().data()), content.bytes().size()});
    if (const auto known = table.ids.find(digest); known != table.ids.end()) return known->second;
    if (table.ids.size() >= most_stacks) return 0;
    stack.id = static_cast<uint32_t>(table.ids.size() + 1);
    if (char name[17] = {}; prctl(PR_GET_NAME, name) == 0) stack.thread_name = name;
    recorder.lane.append(stack, recorder.clock.now());
    return table.ids[digest] = stack.id;
}

void remember(StackIds& ids, uint64_t digest, uint32_t id) {
    if (ids.size() >= most_cached) ids.clear();
    ids[digest] = id;
}

[[gnu::noinline]] uint32_t look_up(Recorder& recorder, uint64_t digest, std::span<void* const> frames) noexcept {
    uint32_t id = 0;
    quietly([&] {
        StackTable& table = recorder.session.stacks;
        const uint32_t now = recorder.stacks.valid_at;
        std::unique_lock lock(table.mutex);
        if (std::exchange(table.valid_at, now) != now) table.by_address.clear();
        if (const auto known = table.by_address.find(digest); known != table.by_address.end()) {
            id = known->second;
        } else if (table.ids.size() < most_stacks) {
            lock.unlock();
            Described described = describe(frames, recorder.session.settings.python_stacks);
            lock.lock();
            id = enter(recorder, std::move(described));
            remember(table.by_address, digest, id);
        }
        lock.unlock();
        remember(recorder.stacks.by_address, digest, id);
    });
    return id;
}

}  // namespace

uint32_t take_stack(Recorder& recorder) noexcept {
    const Settings& settings = recorder.session.settings;
    if (!settings.native_stacks && !settings.python_stacks) return 0;
    StackCache& cache = recorder.stacks;
    if (cache.valid_at != unloads.load(std::memory_order_relaxed)) [[unlikely]] {
        forget_addresses(cache);
    }
    int& error = errno;
    const int saved_error = error;
    void* buffer[most_frames];
    const std::span frames(buffer, settings.native_stacks ? native_frames(buffer) : 0);
    error = saved_error;

    uint64_t digest = digest_of(frames);
    if (settings.python_stacks) digest_python_stack(digest);
    digest ^= digest >> 32;
    const auto known = cache.by_address.find(digest);
    return known != cache.by_address.end() ? known->second : look_up(recorder, digest, frames);
}

std::string current_origin(Recorder& recorder) {
    const Settings& settings = recorder.session.settings;
    void* frames[most_frames];
    if (recorder.stacks.valid_at != unloads) forget_addresses(recorder.stacks);
    const Described described =
        describe({frames, settings.native_stacks ? native_frames(frames) : 0}, settings.python_stacks);
    State state;
    for (const fact::Module& module : described.modules) state.modules.emplace(state.modules.size() + 1, module);
    return origin_of(state, described.stack);
}

}  // namespace cuguard::shim
