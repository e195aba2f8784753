// Reads the loaded ELF objects directly. Unlike dlsym, that leaves no trace in the loader, and it can answer for any
// one object.
#pragma once

#include <link.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shim/interpose/address_range.hpp"

namespace cuguard::shim {

/// A module's reference to a function.
struct Import {
    const char* name;
    const char* version;  ///< null if any will do
    void** slot;          ///< where the loader puts its address
    bool is_weak;
    bool is_data;         ///< the slot is in a table or a variable, and not one that the module's calls go through
    bool is_only_called;  ///< the slot is one of the procedure linkage table's
};

class Module {
public:
    /// Knows its symbols, but not its extent.
    explicit Module(const link_map& map);
    explicit Module(const dl_phdr_info& info);

    /// As the loader knows it: empty for the program.
    std::string_view name() const { return name_; }
    /// Absolute, and with links resolved.
    std::string path() const;
    std::string_view soname() const { return soname_ != 0 ? strings_ + soname_ : ""; }
    std::string build_id() const;

    uintptr_t bias() const { return bias_; }
    uintptr_t begin() const { return begin_; }
    /// The loaded segment that holds the address, or an empty range. Other modules may lie between two segments.
    AddressRange segment_at(const void* address) const;
    bool contains(const void* address) const { return segment_at(address).size != 0; }
    bool is_cuguard() const { return dynamic_ == _DYNAMIC; }

    struct Definition {
        void* address = nullptr;
        const char* version = nullptr;
    };
    /// What a reference with this version, or with none, would bind to here.
    Definition definition(std::string_view symbol, const char* version = nullptr) const;
    template <class Pointer = void*>
    Pointer find(std::string_view symbol) const {
        return reinterpret_cast<Pointer>(definition(symbol).address);
    }

    std::vector<std::string_view> needed() const;
    /// Its references to names that `wanted` accepts.
    std::vector<Import> imports(bool (*wanted)(const char* name)) const;
    /// Whether it uses such a name without defining it. This is much quicker than imports().
    bool leaves_undefined(bool (*wanted)(const char* name)) const;
    /// Overwrites an import's address, also where the loader has made it read-only.
    void redirect(void** slot, void* destination) const;

    /// Null if it has none of that type.
    const ElfW(Phdr) * segment(uint32_t type) const;

private:
    void read_dynamic_section();
    /// 0 if there is no telling.
    size_t symbol_count() const;
    const char* defined_version(size_t symbol) const;
    const char* needed_version(size_t symbol) const;
    bool accept(size_t symbol, std::string_view name, const char* version, Definition& into) const;

    const char* name_;
    uintptr_t bias_;
    uintptr_t begin_ = 0;
    uintptr_t end_ = 0;
    std::span<const ElfW(Phdr)> segments_;
    const ElfW(Dyn) * dynamic_ = nullptr;
    const char* strings_ = nullptr;
    const ElfW(Sym) * symbols_ = nullptr;
    const uint32_t* gnu_hash_ = nullptr;
    const uint32_t* old_hash_ = nullptr;
    const ElfW(Half) * versions_ = nullptr;
    const ElfW(Verdef) * defined_versions_ = nullptr;
    const ElfW(Verneed) * needed_versions_ = nullptr;
    size_t soname_ = 0;
    std::span<const ElfW(Rela)> relocations_[2];
};

using Modules = std::span<const Module>;

/// Shows `visit` every module, in load order. None can be unloaded until it returns, so it must not use the loader.
void with_modules(const std::function<void(Modules)>& visit);

const Module* module_at(Modules modules, const void* address);

}  // namespace cuguard::shim
