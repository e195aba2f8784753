// calls.def as ids, types and data.
#pragma once

#include <optional>
#include <span>

#include "tracer/calls/apis.hpp"
#include "tracer/calls/signature.hpp"

namespace cuguard {

enum class Effect : uint8_t {
    other,
    initialise,
    open_context,
    close_context,
    retain_context,
    release_context,
    reset_device,
    begin_capture,
    end_capture,
    query,
    allocate,
    free,
    retain,
    import,
    map,
    unmap,
    create_pool,
    destroy_pool,
    create,
    destroy,
};

/// The kind of memory that a call acts on.
enum class Space : uint8_t { none, linear, managed, pooled, array, host, physical };

enum class CallId : uint8_t {
#define CUGUARD_CALL(name, ...) name,
#include "tracer/calls/calls.def"
    count
};
constexpr size_t call_count = static_cast<size_t>(CallId::count);

namespace parameters {
template <CallId>
struct Row;
#define CUGUARD_CALL(name, api_, effect_, space_, since, ...) \
    template <>                                               \
    struct Row<CallId::name> {                                \
        using Type = Signature<__VA_ARGS__>;                  \
    };
#include "tracer/calls/calls.def"
}  // namespace parameters

template <CallId id>
using SignatureOf = typename parameters::Row<id>::Type;

/// The most fields that a call has. A record holds one more value, always 0, which absent roles refer to.
constexpr size_t max_fields = 11;

/// A row of the table. It holds no pointer, so that the loader has nothing to relocate in each process it starts.
struct CallInfo {
    struct Column {
        char name[16];
        Role role;
        Encoding encoding;
        bool output;
    };

    char name[40]{};
    Api api{};
    Effect effect{};
    Space space{};
    uint8_t field_count = 0;
    int since = 0;
    uint8_t position[static_cast<size_t>(Role::last) + 1]{};
    Column columns[max_fields]{};

    constexpr CallInfo(std::string_view name_, Api api_, Effect effect_, Space space_, int since_,
                       std::span<const Field> fields_)
        : api(api_), effect(effect_), space(space_), since(since_) {
        std::ranges::copy(name_, name);
        std::ranges::fill(position, max_fields);
        for (const Field& field : fields_) {
            position[static_cast<size_t>(field.role)] = field_count;
            Column& column = columns[field_count++];
            column = {{}, field.role, field.encoding, field.output};
            std::ranges::copy(field.name, column.name);
        }
    }

    constexpr std::span<const Column> fields() const { return {columns, field_count}; }
    constexpr size_t index(Role role) const { return position[static_cast<size_t>(role)]; }
    constexpr bool has(Role role) const { return index(role) != max_fields; }
    constexpr bool per_thread_stream() const { return std::string_view(name).ends_with("_ptsz"); }
    constexpr bool makes_context() const { return effect == Effect::open_context || effect == Effect::retain_context; }
    /// A library on top of CUDA, with status codes of its own.
    constexpr bool is_library() const { return api != Api::driver && api != Api::runtime; }

    /// The name without its _v2 and _ptsz, as cuGetProcAddress takes it.
    constexpr std::string_view base_name() const {
        const std::string_view full = name;
        return full.substr(0, full.find('_'));
    }
};

inline constexpr CallInfo call_table[] = {
#define CUGUARD_CALL(name, api, effect, space, since, ...) \
    {#name, Api::api, Effect::effect, Space::space, since, SignatureOf<CallId::name>::fields},
#include "tracer/calls/calls.def"
};

constexpr const CallInfo& info(CallId id) { return call_table[static_cast<size_t>(id)]; }

std::optional<CallId> find_call(std::string_view name);

}  // namespace cuguard
