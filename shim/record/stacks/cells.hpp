// Records the numbers of the notebook cells that stacks pass through. A process that is no kernel has none, and nothing
// is asked of its Python.
#pragma once

#include <atomic>
#include <map>

#include "shim/record/stacks/ipython.hpp"
#include "tracer/base/mutex.hpp"
#include "tracer/trace/stack_tree.hpp"

namespace cuguard::shim {

class Recorder;

class Cells {
public:
    /// For a stack that has just been described, before anything that refers to it is recorded.
    void see(Recorder& recorder, const Stack& stack);
    /// Catches up with cells that have been run again, which need not have made a new stack.
    void refresh(Recorder& recorder) noexcept;

    /// By file.
    std::map<std::string, uint32_t, std::less<>> numbers();

private:
    struct Cell {
        uint32_t number = 0;  ///< 0 while it is unknown
        uint32_t recorded_number = 0;
        bool is_in_a_stack = false;
    };

    Cell* find_or_add(std::string_view file);

    std::atomic<bool> has_any_ = false;
    Mutex mutex_;  ///< for the rest
    ipython::CellNumbers source_;
    std::map<std::string, Cell, std::less<>> cells_;
};

/// For when CUDA's libraries appear. If a cell has loaded them, its number is then known by its first call.
void prepare_for_cells() noexcept;

}  // namespace cuguard::shim
