// Saves and loads values in the encoding that docs/trace-format.md specifies for notes, stacks and checkpoints.
//
// A structure is its length and then its members, so a later release may append members, and an older trace leaves them
// at their defaults. A type that exists only to be sent lists its members in `void archive(auto& io)`. For any other,
// whoever owns the format passes the list to structure().
#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "tracer/base/units.hpp"
#include "tracer/trace/varint.hpp"

namespace cuguard {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Pair = requires(T pair) { pair.second; };
template <class T>
concept String = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;

class Saver {
public:
    void operator()(const auto&... members) { (save(members), ...); }

    /// Calls `members(*this)` to save a structure's members.
    void structure(auto members) {
        const size_t start = size_;
        number(0);
        members(*this);
        fill_in_length(start);
    }

    /// Saves a list of structures, calling `members(*this, element)` for each.
    void list(const auto& elements, auto members) {
        save(elements.size());
        for (const auto& element : elements) structure([&](Saver& io) { members(io, element); });
    }

    std::span<const uint8_t> bytes() const { return {buffer_.data(), size_}; }
    void clear() { size_ = 0; }

private:
    uint8_t* room_for(size_t length) {
        if (size_ + length + varint::slack > buffer_.size()) buffer_.resize(2 * (size_ + length + varint::slack));
        return buffer_.data() + size_;
    }

    void number(uint64_t value) {
        uint8_t* out = room_for(0);
        varint::put(out, value);
        size_ = out - buffer_.data();
    }

    /// One byte was left at `start` for the length, which is enough for most structures.
    void fill_in_length(size_t start) {
        const size_t length = size_ - start - 1;
        uint8_t encoded[varint::slack];
        uint8_t* end = encoded;
        varint::put(end, length);
        if (const size_t extra = end - encoded - 1; extra > 0) {
            room_for(extra);
            std::memmove(&buffer_[start + 1 + extra], &buffer_[start + 1], length);
            size_ += extra;
        }
        std::copy(encoded, end, &buffer_[start]);
    }

    template <class T>
    void save(const T& value) {
        if constexpr (std::is_signed_v<T>) {
            number(varint::zigzag(value));
        } else if constexpr (Scalar<T>) {
            number(static_cast<uint64_t>(value));
        } else if constexpr (Pair<T>) {
            (*this)(value.first, value.second);
        } else if constexpr (String<T>) {
            save(value.size());
            std::copy(value.begin(), value.end(), room_for(value.size()));
            size_ += value.size();
        } else if constexpr (std::ranges::range<T>) {
            save(value.size());
            for (const auto& element : value) save(element);
        } else {
            structure([&](Saver& io) { const_cast<T&>(value).archive(io); });
        }
    }

    std::vector<uint8_t> buffer_;
    size_t size_ = 0;
};

/// Reads untrusted bytes, which must be followed by varint::slack readable ones. A string_view that it loads points
/// into them. Throws InputError.
class Loader {
public:
    explicit Loader(std::span<const uint8_t> bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

    void operator()(auto&... members) { (load_if_present(members), ...); }

    void structure(auto members) {
        if (at_end()) return;
        const size_t size = length();
        Loader inner({next_, size});
        members(inner);
        next_ += size;
    }

    void list(auto& elements, auto members) {
        each([&] { structure([&](Loader& io) { members(io, elements.emplace_back()); }); });
    }

    /// Reads a list's length, and calls `load_element()` that often.
    void each(auto load_element) {
        if (at_end()) return;
        for (size_t left = length(); left > 0; --left) {
            require(!at_end());
            load_element();
        }
    }

    /// The next value, or its type's default if the structure has ended.
    template <class T>
    T take() {
        T value{};
        load_if_present(value);
        return value;
    }

    bool at_end() const { return next_ == end_; }

private:
    static void require(bool condition) {
        if (!condition) throw InputError("a record is damaged");
    }

    uint64_t number() {
        require(next_ < end_);
        const uint64_t value = varint::get(next_);
        require(next_ <= end_);
        return value;
    }

    /// A count of things that each take at least a byte.
    size_t length() {
        const uint64_t value = number();
        require(value <= static_cast<size_t>(end_ - next_));
        return value;
    }

    void load_if_present(auto& value) {
        if (!at_end()) load(value);
    }

    template <class T>
    void load(T& value) {
        if constexpr (std::is_signed_v<T>) {
            value = static_cast<T>(varint::unzigzag(number()));
        } else if constexpr (Scalar<T>) {
            const uint64_t raw = number();
            if constexpr (requires { T::count; }) require(raw < static_cast<uint64_t>(T::count));
            value = static_cast<T>(raw);
        } else if constexpr (Pair<T>) {
            load(value.first);
            load(value.second);
        } else if constexpr (String<T>) {
            const size_t size = length();
            value = T(reinterpret_cast<const char*>(next_), size);
            next_ += size;
        } else if constexpr (std::ranges::range<T>) {
            load_elements(value, length());
        } else {
            require(!at_end());
            structure([&](Loader& io) { value.archive(io); });
        }
    }

    template <class T>
    void load_elements(T& container, size_t count) {
        for (size_t i = 0; i < count; ++i) {
            if constexpr (requires { typename T::mapped_type; }) {
                typename T::key_type key{};
                load(key);
                load(container[key]);
            } else if constexpr (requires { container.emplace_back(); }) {
                load(container.emplace_back());
            } else {
                require(i < container.size());
                load(container[i]);
            }
        }
    }

    const uint8_t* next_;
    const uint8_t* end_;
};

}  // namespace cuguard
