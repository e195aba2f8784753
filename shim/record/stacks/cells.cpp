#include "shim/record/stacks/cells.hpp"

#include <algorithm>

#include "shim/interpose/own_work.hpp"
#include "shim/record/recording.hpp"
#include "shim/record/stacks/python.hpp"
#include "tracer/state/python_files.hpp"

namespace cuguard::shim {
namespace {

/// A program can drive a kernel for ever, and every checkpoint repeats the cells. Later ones go without a number.
constexpr size_t most_cells = 4096;

bool passes_through_a_cell(const std::vector<PythonFrame>& frames) {
    return std::ranges::any_of(frames, is_kernel_cell, &PythonFrame::file);
}

/// Stacks may have been recorded while the numbers were being looked for.
void record_numbers_so_far() {
    if (current_recording() == nullptr) return;
    if (Recorder* recorder = open_recorder()) recorder->recording.cells.refresh(*recorder);
}

}  // namespace

Cells::Cell* Cells::find_or_add(std::string_view file) {
    if (const auto known = cells_.find(file); known != cells_.end()) return &known->second;
    if (cells_.size() >= most_cells) return nullptr;
    return &cells_[std::string(file)];
}

void Cells::see(Recorder& recorder, const Stack& stack) {
    if (!passes_through_a_cell(stack.python)) return;
    ipython::find_numbers(record_numbers_so_far);

    std::unique_lock lock(mutex_);
    for (const PythonFrame& frame : stack.python) {
        if (!is_kernel_cell(frame.file)) continue;
        if (Cell* cell = find_or_add(frame.file)) cell->is_in_a_stack = true;
    }
    lock.unlock();
    has_any_ = true;
    refresh(recorder);
}

void Cells::refresh(Recorder& recorder) noexcept {
    if (!has_any_) return;
    aside([&] {
        const std::lock_guard lock(mutex_);
        for (const fact::Cell& changed : source_.read_changes()) {
            if (Cell* cell = find_or_add(changed.file)) cell->number = changed.number;
        }
        for (auto& [file, cell] : cells_) {
            if (!cell.is_in_a_stack || cell.number == cell.recorded_number) continue;
            recorder.note(fact::Cell{file, cell.number});
            cell.recorded_number = cell.number;
        }
    });
}

std::map<std::string, uint32_t, std::less<>> Cells::numbers() {
    std::map<std::string, uint32_t, std::less<>> known;
    const std::lock_guard lock(mutex_);
    for (const auto& [file, cell] : cells_) {
        if (cell.number != 0) known.emplace(file, cell.number);
    }
    return known;
}

void prepare_for_cells() noexcept {
    static constinit std::atomic<bool> has_looked = false;
    if (has_looked.exchange(true)) return;
    aside([] {
        std::deque<std::string> converted;
        if (passes_through_a_cell(python_stack(converted))) ipython::find_numbers(record_numbers_so_far);
    });
}

}  // namespace cuguard::shim
