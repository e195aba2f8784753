// What the name of a Python frame's file says about its code. Only the name is used, since a trace may be read on
// another machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cuguard {

enum class Author : uint8_t {
    user,       ///< a script, a project that is not installed, a notebook's cell or a prompt
    library,    ///< any other installed package, such as one that is built on a framework
    framework,  ///< wherever it lies
    plumbing,   ///< the standard library, and packages that only pass a call along
    generated,  ///< written by a program while it runs
};

Author author_of(std::string_view file);

/// Whether it is a Jupyter kernel's name for a cell: "/tmp/ipykernel_4121/3055127446.py". No such file need exist.
bool is_kernel_cell(std::string_view file);
/// 3 for "<ipython-input-3-8f1c0a2b77de>", which is how IPython names a cell when it is not a kernel.
std::optional<uint32_t> cell_number_in_name(std::string_view file);

}  // namespace cuguard
