// The parameter types of calls.def. Each gives the type that crosses the ABI, the fields that a trace records for
// it, and how to read them. No CUDA header is needed; tests/unit/abi_test.cpp checks them against the real ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace cuguard {

/// What a field means to the ledger, to prevention and to replay.
enum class Role : uint8_t {
    plain,
    object,   ///< the pointer or handle that the call makes or acts on
    address,  ///< a virtual address, where the object is a VMM handle
    bytes,
    device,
    location,  ///< 1 for a device; more for the host
    stream,
    pool,
    opaque,  ///< a pointer whose target is not recorded
    count,   ///< the length of an opaque array
    free,
    total,
    pitch,
    width,
    height,
    depth,
    levels,
    format,
    channels,
    bits,  ///< the first of four channel widths
    last = bits,
};

enum class Encoding : uint8_t { size, integer, pointer };

struct Field {
    std::string_view name;
    Role role = Role::plain;
    Encoding encoding = Encoding::size;
    bool output = false;  ///< written by the call, so meaningful only after success
};

namespace parameters {

using enum Role;

template <size_t length>
struct Name {
    char text[length]{};
    constexpr Name(const char (&literal)[length]) { std::copy_n(literal, length, text); }
};

/// A value of type T, at `offset` if it lies in a structure.
template <class T, Name name, Role role, Encoding encoding, size_t offset = 0>
struct Scalar {
    using Abi = T;
    static constexpr size_t end = offset + sizeof(T);
    static constexpr std::array<Field, 1> fields{{{name.text, role, encoding}}};

    static void read(T value, bool /*succeeded*/, uint64_t* values) { *values = static_cast<uint64_t>(value); }
    static uint64_t load(const void* base) {
        T value;
        std::memcpy(&value, static_cast<const char*>(base) + offset, sizeof value);
        return static_cast<uint64_t>(value);
    }
    static void store(void* base, uint64_t wide) {
        const auto value = static_cast<T>(wide);
        std::memcpy(static_cast<char*>(base) + offset, &value, sizeof value);
    }
};

template <Name name, Role role = plain, size_t offset = 0>
using Int = Scalar<int32_t, name, role, Encoding::integer, offset>;
template <Name name, Role role = plain, size_t offset = 0>
using Size = Scalar<uint64_t, name, role, Encoding::size, offset>;
template <Name name, Role role, size_t offset = 0>
using Pointer = Scalar<uint64_t, name, role, Encoding::pointer, offset>;

/// A pointer to a structure with these members, which the call reads or, if `output`, writes.
template <bool output, class... Members>
struct Indirect {
    using Abi = void*;
    static constexpr size_t extent = std::max({Members::end...});
    static constexpr std::array<Field, sizeof...(Members)> fields{
        {{Members::fields[0].name, Members::fields[0].role, Members::fields[0].encoding, output}...}};

    static void read(const void* base, bool succeeded, uint64_t* values) {
        const bool readable = base != nullptr && (succeeded || !output);
        ((*values++ = readable ? Members::load(base) : 0), ...);
    }
    static void store(void* base, const uint64_t* values) { (Members::store(base, *values++), ...); }
};

/// A structure of `words` words passed by value, of which the first are these members.
template <size_t words, class... Members>
struct ByValue {
    using Abi = std::array<uint64_t, words>;
    static constexpr std::array<Field, sizeof...(Members)> fields{Members::fields[0]...};

    static void read(const Abi& value, bool /*succeeded*/, uint64_t* values) {
        std::copy_n(value.begin(), sizeof...(Members), values);
    }
};

template <Name name>
using Object = Pointer<name, object>;
template <Name name>
using Opaque = Pointer<name, opaque>;
using Bytes = Size<"bytes", bytes>;
using Device = Int<"device", device>;
using Stream = Pointer<"stream", stream>;
using Pool = Pointer<"pool", pool>;

template <Name name>
using Out = Indirect<true, Object<name>>;
template <Name name, Role role>
using OutSize = Indirect<true, Size<name, role>>;
template <Name name>
using OutInt = Indirect<true, Int<name>>;
using Plan = Indirect<true, Int<"plan", object>>;
using PitchedPointer = Indirect<true, Object<"pointer">, Size<"pitch", pitch, 8>>;

using Extent = ByValue<3, Size<"width", width>, Size<"height", height>, Size<"depth", depth>>;
using UniqueId = ByValue<16>;
using ArrayShape = Indirect<false, Size<"width", width>, Size<"height", height, 8>, Int<"format", format, 16>,
                            Int<"channels", channels, 20>>;
using ArrayShape3D = Indirect<false, Size<"width", width>, Size<"height", height, 8>, Size<"depth", depth, 16>,
                              Int<"format", format, 24>, Int<"channels", channels, 28>, Int<"flags", plain, 32>>;
using ChannelFormat = Indirect<false, Int<"x", bits>, Int<"y", plain, 4>, Int<"z", plain, 8>, Int<"w", plain, 12>,
                               Int<"kind", plain, 16>>;
using MemoryProperties = Indirect<false, Int<"type">, Int<"handle_types", plain, 4>, Int<"location", location, 8>,
                                  Int<"device", device, 12>>;
using PoolProperties = MemoryProperties;

/// A whole parameter list. Every hooked call returns an int-sized status, with 0 for success.
template <class... Parameters>
struct Signature {
    using Function = int (*)(typename Parameters::Abi...);

    static constexpr auto fields = [] {
        std::array<Field, (Parameters::fields.size() + ... + 0)> all{};
        [[maybe_unused]] auto* next = all.data();
        ((next = std::ranges::copy(Parameters::fields, next).out), ...);
        return all;
    }();

    static void read([[maybe_unused]] bool succeeded, [[maybe_unused]] uint64_t* values,
                     const typename Parameters::Abi&... arguments) {
        ((Parameters::read(arguments, succeeded, values), values += Parameters::fields.size()), ...);
    }
};

}  // namespace parameters
}  // namespace cuguard
