#include "shim/record/stacks/python.hpp"

#include <cstring>
#include <memory>

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

constexpr size_t most_frames = 128;
constexpr size_t longest_name = 512;

/// Byte offsets in CPython's default 64-bit builds, from its internal headers. 0 means "has none" from `owner` on.
struct Layout {
    int minor;
    int top;        ///< in the thread state
    int top_inner;  ///< in the C frame that `top` points to, or -1
    int previous;
    int code;
    int position;
    int owner;
    int arguments;
    int bytecode;  ///< in a code object, as are the next five
    int file;
    int name;
    int serial;
    int first_line;
    int line_table;
    int ascii_text;  ///< in a string, as is the next
    int other_text;
};

// clang-format off
constexpr Layout layouts[] = {
    { 8, 24, -1, 24, 32, 104,  0, 360,   0, 104, 112,  0, 40, 120, 48, 72},
    { 9, 24, -1, 24, 32, 104,  0, 360,   0, 104, 112,  0, 40, 120, 48, 72},
    {10, 24, -1, 24, 32,  96,  0, 352,   0, 104, 112,  0, 40, 120, 48, 72},
    {11, 56,  8, 48, 32,  56,  0,  72, 184, 112, 120,  0, 72, 136, 48, 72},
    {12, 56,  0,  8,  0,  56, 70,  72, 192, 112, 120, 92,  0,   0, 40, 56},
    {13, 72, -1,  8,  0,  56, 70,  72, 200, 112, 120, 92,  0,   0, 40, 56},
    {14, 72, -1,  8,  0,  56, 74,  80, 208, 112, 120, 92,  0,   0, 40, 56},
};
// clang-format on

// The same in all of them.
constexpr int object_type = 8;
constexpr int object_length = 16;
constexpr int string_state = 32;
constexpr int bytes_data = 32;
constexpr int type_flags = 168;
constexpr unsigned long type_is_ready = 1UL << 12;
constexpr uint8_t first_owner_without_code = 3;

using Object = const char*;

template <class T = Object>
T field(Object object, int offset) {
    T value;
    std::memcpy(&value, object + offset, sizeof value);
    return value;
}

struct Interpreter {
    const Layout* layout = nullptr;
    Object (*thread_state)() = nullptr;
    int (*is_finalizing)() = nullptr;
    int (*frame_line)(Object) = nullptr;
    int (*code_line)(Object, int) = nullptr;
    Object code_type = nullptr;
    Object string_type = nullptr;
    uintptr_t address = 0;
    /// Set instead of all those while Python is loaded but has yet to start.
    const unsigned long* awaited_flags = nullptr;
    std::atomic<uint32_t> valid_at = 0;  ///< the sum of `loads` and `unloads`

    /// Calls `visit(frame, code)` for each frame, innermost first.
    void walk(auto visit) const {
        // While the interpreter shuts down, it frees other threads' states.
        Object frame = layout == nullptr || is_finalizing() != 0 ? nullptr : thread_state();
        if (frame != nullptr) frame = field(frame, layout->top);
        if (frame != nullptr && layout->top_inner >= 0) frame = field(frame, layout->top_inner);
        for (size_t count = 0; frame != nullptr && count < most_frames;
             frame = field(frame, layout->previous), ++count) {
            if (layout->owner != 0 && field<uint8_t>(frame, layout->owner) >= first_owner_without_code) continue;
            // From 3.14 the lowest bit is a tag.
            const auto code = reinterpret_cast<Object>(field<uintptr_t>(frame, layout->code) & ~uintptr_t{1});
            if (code == nullptr || field(code, object_type) != code_type) return;
            visit(frame, code);
        }
    }

    /// Where a string's characters end, or its header if they lie elsewhere.
    Object end_of_text(Object string) const {
        const auto state = field<uint8_t>(string, string_state);
        const auto length = field<size_t>(string, object_length);
        if ((state & 0x20) == 0) return string + layout->ascii_text;
        if ((state & 0x40) != 0) return string + layout->ascii_text + length;
        return string + layout->other_text + length * (state >> 2 & 7);
    }

    /// Tells a code object from earlier ones at its address: a notebook frees and compiles them all day.
    uint64_t identity(Object code) const {
        if (layout->serial != 0) return field<uint32_t>(code, layout->serial);
        // Before 3.12 there is no serial number, so the ends of its file's name and of its line table stand in.
        const Object file = field(code, layout->file);
        const Object lines = field(code, layout->line_table);
        const Object file_end = end_of_text(file);
        const auto size = field<size_t>(lines, object_length);
        return field<uint64_t>(file_end, -8) * 3 + field<uint64_t>(file_end, -16) * 5 +
               field<uint64_t>(lines + size, bytes_data - 8) * 7 +
               (size > 8 ? field<uint64_t>(lines, bytes_data) : 0) * 11 + (size << 20) +
               field<uint32_t>(code, layout->first_line);
    }

    int line(Object frame, Object code) const {
        if (layout->bytecode == 0) return frame_line(frame);
        return code_line(code, static_cast<int>(field(frame, layout->position) - (code + layout->bytecode)));
    }

    /// A view of the string itself where that is UTF-8 already, and otherwise of a copy in `converted`.
    std::string_view text(Object string, std::deque<std::string>& converted) const {
        const auto state = field<uint8_t>(string, string_state);
        const bool compact = (state & 0x20) != 0;
        if (field(string, object_type) != string_type || !compact) return "?";
        const size_t length = std::min(field<size_t>(string, object_length), longest_name);
        if ((state & 0x40) != 0) return {string + layout->ascii_text, length};
        const size_t width = std::min(state >> 2 & 7, 4);
        std::string& utf8 = converted.emplace_back();
        for (size_t i = 0; i < length; ++i) {
            uint32_t c = 0;
            std::memcpy(&c, string + layout->other_text + i * width, width);
            // Python keeps a path's undecodable bytes as these surrogates.
            const int trailing = c < 0x80 || (c >= 0xdc80 && c <= 0xdcff) ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
            utf8 += static_cast<char>(trailing == 0 ? c : 0xff80U >> trailing | c >> (6 * trailing));
            for (int rest = trailing - 1; rest >= 0; --rest) utf8 += static_cast<char>(0x80 | (c >> (6 * rest) & 0x3f));
        }
        return utf8;
    }
};

const Layout* layout_of(const Module& python) {
    // Free-threaded builds and those that trace references lay their objects out differently.
    if (python.find("_Py_DecRefShared") != nullptr || python.find("_Py_AddToAllObjects") != nullptr) return nullptr;
    int version = 0;
    if (const auto* hex = python.find<const unsigned long*>("Py_Version")) {
        version = static_cast<int>((*hex >> 24) * 100 + (*hex >> 16 & 0xff));
    } else if (const auto text = python.find<const char* (*)()>("Py_GetVersion")) {
        const auto parts = split(text(), ".");
        if (parts.size() > 1)
            version = parse_integer<int>(parts[0]).value_or(0) * 100 + parse_integer<int>(parts[1]).value_or(0);
    }
    const auto* found = std::ranges::find(layouts, version - 300, &Layout::minor);
    return found != std::end(layouts) ? found : nullptr;
}

bool has_started(const unsigned long* flags) { return (__atomic_load_n(flags, __ATOMIC_ACQUIRE) & type_is_ready) != 0; }

void describe(Interpreter& into, const Module& python, const Module& program) {
    // The program may hold its own copy of a library's variables, and that is the one in use.
    const auto variable = [&](const char* name) {
        return (program.find(name) != nullptr ? program : python).find<Object>(name);
    };
    into.code_type = variable("PyCode_Type");
    into.string_type = variable("PyUnicode_Type");
    into.address = python.begin();
    if (into.code_type == nullptr) return;
    // Until Python has started, another thread may still be loading it, and none of its code may be run.
    const auto* flags = reinterpret_cast<const unsigned long*>(into.code_type + type_flags);
    if (!has_started(flags)) {
        into.awaited_flags = flags;
        return;
    }
    into.thread_state = python.find<Object (*)()>("PyGILState_GetThisThreadState");
    into.is_finalizing =
        python.find<int (*)()>(python.find("Py_IsFinalizing") != nullptr ? "Py_IsFinalizing" : "_Py_IsFinalizing");
    into.frame_line = python.find<int (*)(Object)>("PyFrame_GetLineNumber");
    into.code_line = python.find<int (*)(Object, int)>("PyCode_Addr2Line");
    if (into.is_finalizing != nullptr && into.frame_line != nullptr && into.code_line != nullptr)
        into.layout = layout_of(python);
}

constinit std::atomic<Interpreter*> known = nullptr;

[[gnu::noinline]] const Interpreter* find_interpreter(Interpreter* current, uint32_t now) noexcept {
    const ListUse use;
    if (use.would_wait()) return nullptr;
    Interpreter* found = nullptr;
    aside([&] {
        with_modules([&](Modules modules) {
            const auto python = std::ranges::find_if(
                modules, [](const Module& module) { return module.find("PyGILState_GetThisThreadState") != nullptr; });
            const uintptr_t address = python != modules.end() ? python->begin() : 0;
            const bool same = current != nullptr && current->address == address;
            if (same && (current->awaited_flags == nullptr || !has_started(current->awaited_flags))) {
                found = current;
                return;
            }
            // Other threads may still be using the old one, so it is never freed.
            found = std::make_unique<Interpreter>().release();
            if (python != modules.end()) describe(*found, *python, modules.front());
        });
        found->valid_at = now;
        known = found;
    });
    return found;
}

/// Looked for at the first stack, and again when modules have come or gone, since a host may load Python at any time.
const Interpreter* interpreter() noexcept {
    Interpreter* current = known.load(std::memory_order_acquire);
    const uint32_t now = unloads.load(std::memory_order_relaxed) + loads.load(std::memory_order_relaxed);
    const bool is_current = current != nullptr && current->valid_at.load(std::memory_order_relaxed) == now;
    if (is_current && (current->awaited_flags == nullptr || !has_started(current->awaited_flags))) return current;
    return find_interpreter(current, now);
}

}  // namespace

void digest_python_stack(uint64_t& digest) noexcept {
    const Interpreter* python = interpreter();
    if (python == nullptr) return;
    python->walk([&](Object frame, Object code) {
        const Layout& layout = *python->layout;
        const uint64_t position =
            layout.bytecode != 0 ? field<uint64_t>(frame, layout.position) : field<uint32_t>(frame, layout.position);
        mix(digest, (reinterpret_cast<uintptr_t>(code) ^ std::rotl(position, 32)) +
                        python->identity(code) * 0xc2b2ae3d27d4eb4f);
    });
}

uint64_t first_argument_in_python_frame(size_t index) noexcept {
    const Interpreter* python = interpreter();
    uint64_t argument = 0;
    if (python == nullptr) return argument;
    python->walk([&](Object frame, Object /*code*/) {
        if (index-- == 0) argument = field<uint64_t>(frame, python->layout->arguments);
    });
    return argument;
}

std::vector<PythonFrame> python_stack(std::deque<std::string>& converted) {
    std::vector<PythonFrame> frames;
    const Interpreter* python = interpreter();
    if (python == nullptr) return frames;
    python->walk([&](Object frame, Object code) {
        frames.push_back({python->text(field(code, python->layout->file), converted),
                          python->text(field(code, python->layout->name), converted),
                          static_cast<uint32_t>(std::max(python->line(frame, code), 0))});
    });
    return frames;
}

int python_minor_version() noexcept {
    const Interpreter* python = known;
    return python != nullptr && python->layout != nullptr ? python->layout->minor : 0;
}

std::string python_text(const char* copy) {
    static_assert(layouts[0].other_text + longest_name * sizeof(char32_t) <= longest_python_string);
    const Interpreter* python = known;
    if (python == nullptr || python->layout == nullptr) return {};
    std::deque<std::string> converted;
    return std::string(python->text(copy, converted));
}

}  // namespace cuguard::shim
