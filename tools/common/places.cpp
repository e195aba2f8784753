#include "tools/common/places.hpp"

#include "tracer/base/text.hpp"
#include "tracer/state/source.hpp"

namespace cuguard {

const Places::Line& Places::line_of(uint32_t stack) {
    const auto [entry, added] = lines_.try_emplace(stack);
    Line& line = entry->second;
    if (!added) return line;

    const Stack frames = state_.stack(stack);
    if (const std::optional<PythonFrame> frame = own_python_frame(frames)) {
        line = {printable(describe(state_, *frame)), frame->file};
    } else {
        line.where = printable(origin_of(state_, frames, namer_));
    }
    if (line.where.empty()) line.where = "(no stack)";
    return line;
}

const Places::Remarks& Places::remarks_on(uint32_t stack) {
    const auto [entry, added] = remarks_.try_emplace(stack);
    if (added) {
        const Stack frames = state_.stack(stack);
        entry->second = {printable(script_origin_of(state_, frames)), printable(source_text(state_, frames))};
    }
    return entry->second;
}

}  // namespace cuguard
