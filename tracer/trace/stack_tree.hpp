// All of a process's stacks, as one tree of interned frames.
//
// A file's or a function's name is kept once, as a text, and so is each distinct frame. A node of the tree is a frame
// that was called from its parent node, so stacks that begin alike share their nodes. A stack is then two nodes: its
// innermost native frame and its innermost Python one.
//
// Where a new stack leaves the known ones, all its further nodes are new too, and get consecutive numbers. Such a chain
// is a branch. Only a branch records a parent, so a node costs four bytes.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace cuguard {

struct NativeFrame {
    uint32_t module = 0;  ///< the id of a `module` note, or 0
    uint64_t offset = 0;  ///< a return address, less the module's load bias

    bool operator==(const NativeFrame&) const = default;
};

struct PythonFrame {
    std::string_view file;
    std::string_view function;
    uint32_t line = 0;

    bool operator==(const PythonFrame&) const = default;
};

/// One stack, spelt out. Both lists start with the innermost frame. Its texts belong to whatever it came from.
struct Stack {
    uint32_t id = 0;
    std::vector<NativeFrame> native;
    std::vector<PythonFrame> python;
    std::string_view thread_name;  ///< of the thread that it was first seen on
};

/// One addition to a tree, as a trace records it. Texts, frames and nodes are numbered from 1 in order of addition.
struct StackPiece {
    enum class Kind : uint8_t {
        text,          ///< `text`
        native_frame,  ///< module, offset
        python_frame,  ///< the file's text, the function's text, line
        branch,        ///< the parent node or 0, then the frame of each new node, outermost first
        stack,         ///< id, native node or 0, Python node or 0, the text of the thread's name or 0
        count
    };

    Kind kind{};
    std::vector<uint64_t> numbers;
    std::string text;

    void archive(auto& io) { io(kind, numbers, text); }
};

class StackTree {
public:
    /// Returns the number of the text, of the frame, of the branch's last node, or of the stack. Throws InputError if
    /// the piece refers to something that is not there.
    uint32_t add(const StackPiece& piece);

    /// An empty stack if there is none with this id.
    Stack stack(uint32_t id) const;

    /// Whether the node after `node` is its child, and is of this frame.
    bool continues_with(uint32_t node, uint32_t frame) const;

    size_t node_count() const { return nodes_.size(); }

private:
    struct Frame {
        bool is_python = false;
        uint32_t file = 0;  ///< a text, or for a native frame its module
        uint32_t function = 0;
        uint64_t position = 0;  ///< a line or an offset
    };
    struct Branch {
        uint32_t first_node = 0;
        uint32_t parent = 0;
    };
    struct Tips {
        uint32_t native = 0;
        uint32_t python = 0;
        uint32_t thread_name = 0;
    };

    uint32_t add_branch(const std::vector<uint64_t>& numbers);
    uint32_t add_stack(const std::vector<uint64_t>& numbers);
    const Branch& branch_of(uint32_t node) const;
    std::string_view text(uint32_t number) const;
    void append_frames(uint32_t innermost, Stack& into) const;

    std::deque<std::string> texts_;
    std::vector<Frame> frames_;
    std::deque<uint32_t> nodes_;  ///< each one's frame
    std::vector<Branch> branches_;
    std::vector<Tips> stacks_;  ///< by id
};

}  // namespace cuguard
