// Saves and loads notes, stacks and checkpoints. A type takes part through `void archive(auto& io)`, which lists its
// members. Each structure carries its length, so a later release may append members: old traces leave them at their
// defaults. Never remove or reorder one.
#pragma once

#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "tracer/base/units.hpp"
#include "tracer/trace/facts.hpp"
#include "tracer/trace/varint.hpp"

namespace cuguard {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Pair = requires(T pair) { pair.second; };

template <class T>
concept SetOfFacts = requires(T facts) { facts.notes(); };

class Saver {
public:
    void operator()(const auto&... members) { (save(members), ...); }
    const std::vector<uint8_t>& bytes() const { return bytes_; }

private:
    void number(uint64_t value, size_t position) {
        uint8_t buffer[varint::slack];
        uint8_t* end = buffer;
        varint::put(end, value);
        bytes_.insert(bytes_.begin() + static_cast<ptrdiff_t>(position), buffer, end);
    }

    template <class T>
    void save(const T& value) {
        if constexpr (std::is_signed_v<T>) {
            number(varint::zigzag(value), bytes_.size());
        } else if constexpr (Scalar<T>) {
            number(static_cast<uint64_t>(value), bytes_.size());
        } else if constexpr (Pair<T>) {
            (*this)(value.first, value.second);
        } else if constexpr (Fact<T>) {
            save(to_note(value));
        } else if constexpr (SetOfFacts<T>) {
            save(value.notes());
        } else if constexpr (std::is_same_v<T, std::string>) {
            save(value.size());
            bytes_.insert(bytes_.end(), value.begin(), value.end());
        } else if constexpr (std::ranges::range<T>) {
            save(value.size());
            for (const auto& element : value) save(element);
        } else {
            const size_t start = bytes_.size();
            const_cast<T&>(value).archive(*this);
            number(bytes_.size() - start, start);
        }
    }

    std::vector<uint8_t> bytes_;
};

/// Reads untrusted bytes, which must be followed by varint::slack readable ones. Throws InputError.
class Loader {
public:
    explicit Loader(std::span<const uint8_t> bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

    void operator()(auto&... members) { ((next_ < end_ ? load(members) : void()), ...); }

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
        } else if constexpr (Fact<T>) {
            Note note;
            load(note);
            value = from_note<T>(note).value_or(T{});
        } else if constexpr (SetOfFacts<T>) {
            std::vector<Note> notes;
            load(notes);
            for (const Note& note : notes) value.add(note);
        } else if constexpr (std::is_same_v<T, std::string>) {
            const size_t size = length();
            value.assign(reinterpret_cast<const char*>(next_), size);
            next_ += size;
        } else if constexpr (std::ranges::range<T>) {
            load_elements(value, length());
        } else {
            const size_t size = length();
            Loader members({next_, size});
            value.archive(members);
            next_ += size;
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
