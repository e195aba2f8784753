#include "shim/record/stacks/ipython.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "shim/interpose/module.hpp"
#include "shim/record/stacks/python.hpp"

namespace cuguard::shim::ipython {
namespace {

// Finding the dict

/// The few functions of Python's stable interface that are needed.
struct Interface {
    int (*add_pending_call)(int (*)(void*), void*) = nullptr;
    void* (*modules)() = nullptr;
    void* (*item)(void*, const char*) = nullptr;
    void* (*attribute)(void*, const char*) = nullptr;
    void (*acquire)(void*) = nullptr;
    void (*release)(void*) = nullptr;
    void (*clear_error)() = nullptr;

    bool is_whole() const {
        return add_pending_call && modules && item && attribute && acquire && release && clear_error;
    }
};

/// From the module IPython.core.interactiveshell.
constexpr const char* way_to_numbers[] = {"InteractiveShell", "_instance", "compile", "_filename_map"};

constinit std::atomic<bool> is_searching = false;
constinit std::atomic<uintptr_t> numbers = 0;
// Only the thread that sets `is_searching` writes these two.
constinit Interface python;
constinit void (*on_found)() = nullptr;

void find_interface(Modules modules) {
    for (const Module& module : modules) {
        if (module.find("Py_AddPendingCall") == nullptr) continue;
        const auto find = [&]<class Function>(Function& into, const char* name) { into = module.find<Function>(name); };
        find(python.add_pending_call, "Py_AddPendingCall");
        find(python.modules, "PyImport_GetModuleDict");
        find(python.item, "PyDict_GetItemString");
        find(python.attribute, "PyObject_GetAttrString");
        find(python.acquire, "Py_IncRef");
        find(python.release, "Py_DecRef");
        find(python.clear_error, "PyErr_Clear");
        return;
    }
}

/// Runs with the GIL. An IPython that has no such dict is not asked again.
int search(void* /*argument*/) {
    void* object = python.item(python.modules(), "IPython.core.interactiveshell");
    if (object == nullptr) return 0;
    python.acquire(object);
    for (const char* name : way_to_numbers) {
        void* next = python.attribute(object, name);
        python.release(object);
        if (next == nullptr) {
            python.clear_error();
            return 0;
        }
        object = next;
    }
    numbers = reinterpret_cast<uintptr_t>(object);
    on_found();
    return 0;
}

// Reading it. The offsets are those of CPython 3.8 to 3.14, from its internal headers.

using Entry = CellNumbers::Entry;

constexpr size_t keys_in_dict = 32;
constexpr size_t digit_in_integer = 24;
constexpr int first_minor_with_short_entries = 11;
constexpr size_t page_size = 4096;
/// It bounds what a torn reading can cost. No person runs so many cells.
constexpr size_t most_entries = 1 << 16;

/// Returns how many of the bytes could be read.
size_t copy(uintptr_t address, void* into, size_t size) {
    // A piece is copied whole or not at all, so what is on the first page is a piece of its own.
    const size_t first = std::min(size, page_size - address % page_size);
    const iovec local{into, size};
    const iovec remote[] = {{reinterpret_cast<void*>(address), first},
                            {reinterpret_cast<void*>(address + first), size - first}};
    return std::max(syscall(SYS_process_vm_readv, getpid(), &local, 1, remote, 2, 0), 0L);
}

template <class T>
std::optional<T> copy_of(uintptr_t address) {
    T value{};
    if (copy(address, &value, sizeof value) != sizeof value) return std::nullopt;
    return value;
}

/// Where a dict's entries lie. They follow a header and a hash table, and each ends with its key and its value.
struct EntryTable {
    uintptr_t address = 0;
    size_t count = 0;
    size_t entry_size = 0;
};

constexpr size_t entry_with_hash = sizeof(uint64_t) + sizeof(Entry);

EntryTable table_until_3_10(uintptr_t keys) {
    struct Header {
        uint64_t references, slots, lookup, usable, count;
    };
    const Header header = copy_of<Header>(keys).value_or(Header{});
    size_t slot_size = 1;
    if (header.slots > UINT8_MAX) slot_size = 2;
    if (header.slots > UINT16_MAX) slot_size = 4;
    return {keys + sizeof header + header.slots * slot_size, header.count, entry_with_hash};
}

EntryTable table_from_3_11(uintptr_t keys) {
    struct Header {
        uint64_t references;
        uint8_t log2_slots, log2_table_size, has_only_strings;
        uint32_t version;
        uint64_t usable, count;
    };
    const Header header = copy_of<Header>(keys).value_or(Header{});
    if (header.log2_table_size >= 32) return {};
    const size_t entry_size = header.has_only_strings != 0 ? sizeof(Entry) : entry_with_hash;
    return {keys + sizeof header + (size_t{1} << header.log2_table_size), header.count, entry_size};
}

/// Empty if they cannot be read.
std::vector<Entry> entries_of(uintptr_t dict) {
    const std::optional<uintptr_t> keys = copy_of<uintptr_t>(dict + keys_in_dict);
    if (!keys) return {};
    const bool is_older = python_minor_version() < first_minor_with_short_entries;
    const EntryTable table = is_older ? table_until_3_10(*keys) : table_from_3_11(*keys);
    if (table.count > most_entries) return {};

    std::vector<char> bytes(table.count * table.entry_size);
    if (copy(table.address, bytes.data(), bytes.size()) != bytes.size()) return {};
    std::vector<Entry> entries(table.count);
    for (size_t i = 0; i < table.count; ++i) {
        std::memcpy(&entries[i], &bytes[(i + 1) * table.entry_size - sizeof(Entry)], sizeof(Entry));
    }
    return entries;
}

std::optional<fact::Cell> cell_of(const Entry& entry) {
    std::vector<char> name(longest_python_string);
    const std::optional<uint32_t> number = copy_of<uint32_t>(entry.value + digit_in_integer);
    if (!number || copy(entry.key, name.data(), name.size()) == 0) return std::nullopt;
    return fact::Cell{python_text(name.data()), *number};
}

}  // namespace

void find_numbers(void (*when_found)()) {
    if (is_searching.exchange(true)) return;
    with_modules(find_interface);
    on_found = when_found;
    // Python's queue of such calls may be full.
    if (python.is_whole() && python.add_pending_call(search, nullptr) != 0) is_searching = false;
}

std::vector<fact::Cell> CellNumbers::read_changes() {
    const uintptr_t dict = numbers;
    if (dict == 0) return {};
    std::vector<Entry> entries = entries_of(dict);
    if (entries == known_) return {};

    std::vector<fact::Cell> changed;
    for (size_t i = 0; i < entries.size(); ++i) {
        if (i < known_.size() && entries[i] == known_[i]) continue;
        if (auto cell = cell_of(entries[i])) changed.push_back(std::move(*cell));
    }
    if (entries != entries_of(dict)) return {};
    known_ = std::move(entries);
    return changed;
}

}  // namespace cuguard::shim::ipython
