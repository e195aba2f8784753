// What a trial tells doctor, besides the facts that a trace can hold too. trial.py spells the same topics and keys.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard::trial_fact {

/// The context and the handles were made.
struct Ready {
    static constexpr std::string_view topic = "ready";

    static void fields(auto& /*self*/, auto& /*field*/) {}
};

/// The framework was built without CUDA.
struct CpuOnly {
    static constexpr std::string_view topic = "cpu-only";

    static void fields(auto& /*self*/, auto& /*field*/) {}
};

/// The exception that ended a Python trial.
struct Error {
    static constexpr std::string_view topic = "error";

    std::string text;

    static void fields(auto& self, auto& field) { field("text", self.text); }
};

struct Driver {
    static constexpr std::string_view topic = "driver";

    std::string cuda;  ///< the newest that it supports, such as "12.4"

    static void fields(auto& self, auto& field) { field("cuda", self.cuda); }
};

/// A library that the trial has loaded.
struct Loaded {
    static constexpr std::string_view topic = "loaded";

    std::string path;

    static void fields(auto& self, auto& field) { field("path", self.path); }
};

/// One of cuDNN's own checks found parts of different versions.
struct Mismatch {
    static constexpr std::string_view topic = "mismatch";

    std::string call;

    static void fields(auto& self, auto& field) { field("call", self.call); }
};

/// The interpreter.
struct Python {
    static constexpr std::string_view topic = "python";

    std::string path;
    std::string version;

    static void fields(auto& self, auto& field) {
        field("path", self.path);
        field("version", self.version);
    }
};

/// A place where the Python environment may keep GPU libraries.
struct Directory {
    static constexpr std::string_view topic = "directory";

    std::string path;

    static void fields(auto& self, auto& field) { field("path", self.path); }
};

/// A framework that can be imported.
struct Installed {
    static constexpr std::string_view topic = "installed";

    std::string name;  ///< of its module

    static void fields(auto& self, auto& field) { field("name", self.name); }
};

/// The framework that is on trial.
struct Framework {
    static constexpr std::string_view topic = "framework";

    std::string name;  ///< with its version

    static void fields(auto& self, auto& field) { field("name", self.name); }
};

}  // namespace cuguard::trial_fact
