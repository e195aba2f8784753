// Everything that a trace holds besides calls and stacks, as one struct for each kind of fact.
//
// In a trace a fact is a Note: a topic, and pairs of key and text. This is the only file that spells a topic or a key.
// Each struct lists its members once, in `fields`, and its note, its reading and its JSON all follow from that list.
// The member's type decides how it is kept:
//
//     integer            always written
//     std::optional      written if it has a value
//     std::string        written unless it is empty; it is optional where empty and absent differ
//     bool               written, as 1, if it is true
//     enum               written as its `word`, unless that is empty
//
// A key that is missing or cannot be read leaves the member at its default, and an unknown key is ignored. So a member
// may be added, but a released key keeps its spelling and its meaning. Sizes are in bytes.
#pragma once

#include <concepts>
#include <optional>

#include "tracer/base/text.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard::fact {

/// Who the process is, and which kinds of prevention are on.
struct Process {
    static constexpr std::string_view topic = "process";

    std::string release;  ///< of cuguard
    std::string program;
    int parent = 0;
    std::string script;
    std::string host;
    std::optional<uint32_t> rank;
    std::optional<std::string> simulated;  ///< the simulated card, if there is one
    bool fix = false;
    std::string reserve;  ///< as shown to a user: "640 MiB" or "5%"
    std::string limit;    ///< likewise
    std::optional<int64_t> retry_ms;
    std::string tensors;        ///< the setting: off, summary or all
    std::string parent_call;    ///< the parent's first CUDA call, if it had made one before it forked
    std::string parent_origin;  ///< where it made that call

    static void fields(auto& self, auto& field) {
        field("cuguard", self.release);
        field("program", self.program);
        field("parent", self.parent);
        field("script", self.script);
        field("host", self.host);
        field("rank", self.rank);
        field("simulated", self.simulated);
        field("fix", self.fix);
        field("reserve", self.reserve);
        field("limit", self.limit);
        field("retry_ms", self.retry_ms);
        field("tensors", self.tensors);
        field("parent_call", self.parent_call);
        field("parent_origin", self.parent_origin);
    }
};

/// The GPU-related variables that are set. Its keys are their names.
struct Environment {
    static constexpr std::string_view topic = "environment";
    using Variables = std::vector<std::pair<std::string, std::string>>;

    Variables variables;

    bool is_set(std::string_view name) const;
    /// Empty if it is not set.
    std::string_view value(std::string_view name) const;

    static void fields(auto& self, auto& field) { field(self.variables); }
};

/// NVML and the driver number a GPU's compute modes alike.
namespace compute_mode {
constexpr int shared = 0;
constexpr int prohibited = 2;
constexpr int exclusive = 3;
}  // namespace compute_mode

/// A GPU, as the driver describes it.
struct Device {
    static constexpr std::string_view topic = "device";

    int device = 0;  ///< its ordinal in this process
    uint64_t total = 0;
    std::string name;
    int capability = 0;  ///< 75 for 7.5
    std::optional<int> compute_mode;
    std::string uuid;

    static void fields(auto& self, auto& field) {
        field("device", self.device);
        field("total", self.total);
        field("name", self.name);
        field("capability", self.capability);
        field("compute_mode", self.compute_mode);
        field("uuid", self.uuid);
    }
};

/// A program or shared library that a stack passes through.
struct Module {
    static constexpr std::string_view topic = "module";

    std::string path;
    std::string build_id;
    uint32_t id = 0;

    static void fields(auto& self, auto& field) {
        field("path", self.path);
        field("build_id", self.build_id);
        field("id", self.id);
    }
};

/// A notebook's cell that a stack passes through. It is recorded again if the same text is run under a new number.
struct Cell {
    static constexpr std::string_view topic = "cell";

    std::string file;     ///< the name that the kernel compiled it under
    uint32_t number = 0;  ///< as in `In[3]`

    static void fields(auto& self, auto& field) {
        field("file", self.file);
        field("number", self.number);
    }
};

/// A GPU's primary context has gone, and all that was in it.
struct ContextEnded {
    static constexpr std::string_view topic = "context-ended";

    int device = 0;

    static void fields(auto& self, auto& field) { field("device", self.device); }
};

/// An attempt to load a GPU library. Only one that failed has more than the name.
struct Load {
    static constexpr std::string_view topic = "load";

    std::string library;
    std::optional<std::string> error;  ///< the loader's message
    std::optional<uint32_t> depth;     ///< how many hooked calls it was made inside
    std::optional<uint32_t> stack;

    static void fields(auto& self, auto& field) {
        field("library", self.library);
        field("error", self.error);
        field("depth", self.depth);
        field("stack", self.stack);
    }
};

/// Something that cuguard did to the job.
struct Intervention {
    static constexpr std::string_view topic = "intervention";

    std::string kind;
    std::string text;  ///< completes "cuguard ..."

    static void fields(auto& self, auto& field) {
        field("kind", self.kind);
        field("text", self.text);
    }
};

/// A library that was opened with RTLD_DEEPBIND, which hides its CUDA calls.
struct BlindSpot {
    static constexpr std::string_view topic = "blind-spot";

    std::string library;

    static void fields(auto& self, auto& field) { field("library", self.library); }
};

/// The process has printed a verdict.
struct Told {
    static constexpr std::string_view topic = "told";

    std::string cause;

    static void fields(auto& self, auto& field) { field("cause", self.cause); }
};

/// Names a failure, by its call and status or by its library. The facts from here to the end of this file are evidence
/// for the failure that their thread's latest Probe named.
struct Probe {
    static constexpr std::string_view topic = "probe";

    std::string call;
    std::optional<int> status;  ///< 0 for a create that succeeded, but whose handle is suspect
    std::string library;
    bool in_pool = false;      ///< the call stands for a pool's refusal
    bool unsupported = false;  ///< the handle is from a cuDNN that has dropped this GPU
    std::string destroyed;     ///< the framework that threw the handle away at once
    bool late = false;         ///< made at exit, when only the card's holders can still be asked for
    bool exiting = false;      ///< the process had begun to exit when the call failed

    static void fields(auto& self, auto& field) {
        field("call", self.call);
        field("status", self.status);
        field("library", self.library);
        field("in_pool", self.in_pool);
        field("unsupported", self.unsupported);
        field("destroyed", self.destroyed);
        field("late", self.late);
        field("exiting", self.exiting);
    }
};

/// The driver's library, and how it answers.
struct Driver {
    static constexpr std::string_view topic = "probe.driver";

    std::optional<int> context_status;  ///< of cuMemGetInfo, if there was a context to ask
    std::string error;                  ///< the loader's message, if it cannot be loaded
    std::string log;                    ///< the end of the driver's own log
    std::string path;                   ///< with links resolved
    std::string loaded_as;
    std::optional<int> version;         ///< the newest CUDA that it supports: 12040 for 12.4
    std::optional<int> version_status;  ///< of cuDriverGetVersion, if that failed

    static void fields(auto& self, auto& field) {
        field("context_status", self.context_status);
        field("error", self.error);
        field("log", self.log);
        field("path", self.path);
        field("loaded_as", self.loaded_as);
        field("version", self.version);
        field("version_status", self.version_status);
    }
};

/// A GPU library that is loaded.
struct Library {
    static constexpr std::string_view topic = "probe.library";

    std::string path;  ///< with links resolved, unless the file's own name does not say what it is
    std::string loaded_as;
    std::string version;      ///< its own word, where it is safe to ask
    std::optional<int> cuda;  ///< the CUDA that it was built for: 12040 for 12.4

    static void fields(auto& self, auto& field) {
        field("path", self.path);
        field("loaded_as", self.loaded_as);
        field("version", self.version);
        field("cuda", self.cuda);
    }
};

/// A framework that is loaded.
struct Framework {
    static constexpr std::string_view topic = "probe.framework";

    std::string name;
    std::string path;  ///< of one of its modules

    static void fields(auto& self, auto& field) {
        field("name", self.name);
        field("path", self.path);
    }
};

/// A GPU library that is on disk, loaded or not.
struct Copy {
    static constexpr std::string_view topic = "probe.copy";

    std::string path;

    static void fields(auto& self, auto& field) { field("path", self.path); }
};

/// What lies below the driver's library.
struct Machine {
    static constexpr std::string_view topic = "probe.machine";

    std::string kernel_module;  ///< its version, if it is loaded
    uint32_t gpu_nodes = 0;     ///< how many GPUs have a file in /dev
    std::string denied;         ///< the first of the driver's files in /dev that this user may not open
    bool container = false;

    static void fields(auto& self, auto& field) {
        field("kernel_module", self.kernel_module);
        field("gpu_nodes", self.gpu_nodes);
        field("denied", self.denied);
        field("container", self.container);
    }
};

/// Limits on host memory, and how much of each is used.
struct Host {
    static constexpr std::string_view topic = "probe.host";

    std::optional<uint64_t> address_limit;
    std::optional<uint64_t> lock_limit;
    uint64_t address_use = 0;
    std::optional<uint64_t> available;
    std::optional<uint64_t> cgroup_limit;
    std::optional<uint64_t> cgroup_use;  ///< without the page cache

    static void fields(auto& self, auto& field) {
        field("address_limit", self.address_limit);
        field("lock_limit", self.lock_limit);
        field("address_use", self.address_use);
        field("available", self.available);
        field("cgroup_limit", self.cgroup_limit);
        field("cgroup_use", self.cgroup_use);
    }
};

/// The driver's JIT cache.
struct Cache {
    static constexpr std::string_view topic = "probe.cache";

    std::string path;     ///< of the cache, or of the part that has the problem; empty if there is no cache
    std::string problem;  ///< completes a sentence that starts with the path

    static void fields(auto& self, auto& field) {
        field("path", self.path);
        field("problem", self.problem);
    }
};

/// What NVML says of the machine and of one GPU.
struct Nvml {
    static constexpr std::string_view topic = "probe.nvml";

    std::string driver;  ///< its release, such as 550.54.15
    std::optional<uint32_t> gpus;
    std::optional<uint64_t> total;
    std::optional<uint64_t> free;
    std::optional<int> compute_mode;
    bool no_context = false;  ///< the process that asked had no context on this GPU
    std::string error;        ///< why the rest is missing

    static void fields(auto& self, auto& field) {
        field("driver", self.driver);
        field("gpus", self.gpus);
        field("total", self.total);
        field("free", self.free);
        field("compute_mode", self.compute_mode);
        field("no_context", self.no_context);
        field("error", self.error);
    }
};

/// A process that holds memory on that GPU, or has it open.
struct Holder {
    static constexpr std::string_view topic = "probe.nvml.holder";
    enum class State : uint8_t { running, stopped, zombie, count };
    enum class Role : uint8_t { stranger, same_job, count };

    int pid = 0;
    std::optional<uint64_t> bytes;
    bool self = false;
    bool graphics = false;
    // The rest is known only of a process that can be seen from here.
    std::optional<std::string> name;
    std::optional<int> parent;
    std::string user;
    State state = State::running;
    Role role = Role::stranger;

    static void fields(auto& self, auto& field) {
        field("pid", self.pid);
        field("bytes", self.bytes);
        field("self", self.self);
        field("graphics", self.graphics);
        field("name", self.name);
        field("parent", self.parent);
        field("user", self.user);
        field("state", self.state);
        field("role", self.role);
    }
};

std::string_view word(Holder::State state);
std::string_view word(Holder::Role role);

/// A visitor for `fields` that adds each member to a note.
struct NoteWriter {
    Note& note;

    void operator()(const Environment::Variables& variables) const { note.fields = variables; }
    void operator()(std::string_view key, const std::string& text) const;
    void operator()(std::string_view key, bool flag) const;
    void operator()(std::string_view key, std::integral auto number) const { note.add(key, number); }
    template <class Value>
    void operator()(std::string_view key, const std::optional<Value>& value) const {
        if (value) note.add(key, *value);
    }
    template <class Enum>
        requires std::is_enum_v<Enum>
    void operator()(std::string_view key, Enum value) const {
        if (!word(value).empty()) note.add(key, word(value));
    }
};

/// A visitor for `fields` that sets each member from a note.
struct NoteReader {
    const Note& note;

    void operator()(Environment::Variables& variables) const { variables = note.fields; }
    void operator()(std::string_view key, std::string& text) const;
    void operator()(std::string_view key, std::optional<std::string>& text) const;
    void operator()(std::string_view key, bool& flag) const { flag = note.has(key); }
    template <std::integral Integer>
    void operator()(std::string_view key, Integer& number) const {
        number = parse_integer<Integer>(note.text(key)).value_or(number);
    }
    template <std::integral Integer>
    void operator()(std::string_view key, std::optional<Integer>& number) const {
        number = parse_integer<Integer>(note.text(key));
    }
    template <class Enum>
        requires std::is_enum_v<Enum>
    void operator()(std::string_view key, Enum& value) const {
        for (int i = 0; i < static_cast<int>(Enum::count); ++i) {
            if (word(static_cast<Enum>(i)) == note.text(key)) value = static_cast<Enum>(i);
        }
    }
};

}  // namespace cuguard::fact

namespace cuguard {

template <class F>
concept Fact = std::same_as<decltype(F::topic), const std::string_view>;

template <Fact F>
Note to_note(const F& fact) {
    Note note{std::string(F::topic)};
    const fact::NoteWriter writer{note};
    F::fields(fact, writer);
    return note;
}

/// Empty if the note has another topic.
template <Fact F>
std::optional<F> from_note(const Note& note) {
    if (note.topic != F::topic) return std::nullopt;
    std::optional<F> fact(std::in_place);
    const fact::NoteReader reader{note};
    F::fields(*fact, reader);
    return fact;
}

/// The fact, or one whose members are all at their defaults.
template <Fact F>
const F& or_blank(const std::optional<F>& fact) {
    // It is never destroyed, since the shim explains failures while the process exits.
    static const F& blank = *new F;
    return fact ? *fact : blank;
}

}  // namespace cuguard
