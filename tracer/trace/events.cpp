#include "tracer/trace/events.hpp"

#include <fmt/format.h>

#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard {
namespace {

/// Bytes per channel of a CUarray_format. Packed and compressed formats count as one.
uint64_t channel_bytes(uint64_t format) {
    switch (format) {
        case 0x02:
        case 0x09:
        case 0x10: return 2;
        case 0x03:
        case 0x0a:
        case 0x20: return 4;
        default: return (format >= 0xc3 && format <= 0xc5) || (format >= 0xc9 && format <= 0xcb) ? 2 : 1;
    }
}

/// The bytes of one element of an array. Pitched memory is counted in bytes already.
uint64_t element_bytes(const Call& call) {
    const CallInfo& row = call.info();
    if (row.has(Role::format)) return saturating::multiply(channel_bytes(call[Role::format]), call[Role::channels]);
    if (!row.has(Role::bits)) return 1;
    uint64_t bits = 0;
    for (size_t channel = 0; channel < 4; ++channel)
        bits = saturating::add(bits, call.values[row.index(Role::bits) + channel]);
    return saturating::round_up(bits, 8) / 8;
}

}  // namespace

uint64_t Call::shaped_bytes() const {
    const Call& call = *this;
    const uint64_t width = std::max(call[Role::pitch], call[Role::width]);
    if (width == 0) return 0;
    // Each level of a mipmap has half the sides of the one before, down to a single element.
    const uint64_t levels = std::clamp<uint64_t>(call[Role::levels], 1, 64);
    uint64_t elements = 0;
    for (uint64_t level = 0; level < levels; ++level) {
        const auto side = [&](uint64_t length) { return std::max<uint64_t>(length >> level, 1); };
        const uint64_t here = saturating::multiply(side(width), side(call[Role::height]), side(call[Role::depth]));
        elements = saturating::add(elements, here);
        if (here == 1) break;
    }
    return saturating::multiply(elements, element_bytes(call));
}

Note& Note::add(std::string_view key, std::string_view value) {
    fields.emplace_back(key, value);
    return *this;
}

bool Note::has(std::string_view key) const {
    return std::ranges::any_of(fields, [&](const auto& field) { return field.first == key; });
}

std::string_view Note::text(std::string_view key) const {
    for (const auto& [name, value] : fields) {
        if (name == key) return value;
    }
    return {};
}

std::string describe(Encoding encoding, uint64_t value) {
    if (encoding == Encoding::pointer) return fmt::format("{:#x}", value);
    return encoding == Encoding::integer ? std::to_string(static_cast<int32_t>(value)) : std::to_string(value);
}

std::string describe(const Call& call) {
    if (call.is(Call::in_pool)) return fmt::format("{}(bytes={}) = no room", call.name(), call.bytes());
    const bool succeeded = call.status == 0 && !call.is(Call::started);
    std::string arguments;
    const uint64_t* next = call.values.data();
    for (const auto& field : call.info().fields()) {
        const uint64_t value = *next++;
        if (field.output && !succeeded) continue;
        if (!arguments.empty()) arguments += ", ";
        arguments.append(field.name).append("=").append(describe(field.encoding, value));
    }
    if (call.is(Call::started)) return fmt::format("{}({}) has not returned", call.info().name, arguments);
    return fmt::format("{}({}) = {}", call.info().name, arguments, status_name(call.info().api, call.status));
}

}  // namespace cuguard
