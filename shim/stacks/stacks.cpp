#include "shim/stacks/stacks.hpp"

#include <sys/prctl.h>

#include "shim/interpose/module.hpp"
#include "shim/session.hpp"
#include "shim/stacks/native.hpp"
#include "shim/stacks/python.hpp"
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
    std::vector<Note> modules;
};

Described describe(std::span<void* const> frames, bool with_python) {
    Described result;
    with_modules([&](Modules modules) {
        // Resolving a path is slow, and the loader's lock guards this.
        static auto& notes = *new std::map<std::pair<uintptr_t, std::string>, Note>;
        std::vector<const Module*> seen;
        for (void* address : frames) {
            const Module* module = module_at(modules, address);
            if (module != nullptr && module->is_cuguard()) continue;
            if (module != nullptr && std::ranges::count(seen, module) == 0) {
                seen.push_back(module);
                const std::string build_id = module->build_id();
                Note& note = notes[{module->begin(), std::string(module->name()) + build_id}];
                if (note.topic.empty()) note = Note{"module"}.add("path", module->path()).add("build_id", build_id);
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
    for (Note& module : described.modules) {
        const auto [entry, added] = table.modules.try_emplace(
            std::string(module.text("path")).append(module.text("build_id")), table.modules.size() + 1);
        if (added) recorder.note(module.add("id", entry->second));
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
        const uint32_t now = unloads;
        if (std::exchange(recorder.stacks.valid_at, now) != now) recorder.stacks.by_address.clear();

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
    const int saved_errno = errno;
    void* frames[most_frames];
    const size_t count = settings.native_stacks ? native_frames(frames) : 0;
    errno = saved_errno;

    // Two independent sums keep the processor busy; one chain of multiplications would not.
    uint64_t sum = 0;
    uint64_t weighted = 0;
    for (size_t i = 0; i < count; ++i) {
        const auto address = reinterpret_cast<uintptr_t>(frames[i]);
        sum = std::rotl(sum, 7) + address;
        weighted += (address ^ address >> 17) * (0x9e3779b97f4a7c15 + 2 * i * 0xc2b2ae3d27d4eb4f);
    }
    uint64_t digest = weighted;
    mix(digest, sum);
    if (settings.python_stacks) digest_python_stack(digest);
    digest ^= digest >> 32;

    const StackCache& cache = recorder.stacks;
    const auto known = cache.by_address.find(digest);
    const bool current = cache.valid_at == unloads.load(std::memory_order_relaxed);
    return known != cache.by_address.end() && current ? known->second : look_up(recorder, digest, {frames, count});
}

std::string current_origin(Recorder& recorder) {
    const Settings& settings = recorder.session.settings;
    void* frames[most_frames];
    const Described described =
        describe({frames, settings.native_stacks ? native_frames(frames) : 0}, settings.python_stacks);
    State state;
    for (const Note& module : described.modules) state.modules.emplace(state.modules.size() + 1, module);
    return origin_of(state, described.stack);
}

}  // namespace cuguard::shim
