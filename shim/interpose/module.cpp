#include "shim/interpose/module.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "shim/interpose/arch/relocations.hpp"
#include "shim/interpose/list_use.hpp"
#include "tracer/base/system.hpp"

namespace cuguard::shim {
namespace {

constexpr ElfW(Half) hidden_version = 0x8000;
constexpr size_t page_size = 4096;

template <class T>
const T* past(const void* base, size_t bytes) {
    return reinterpret_cast<const T*>(static_cast<const char*>(base) + bytes);
}

}  // namespace

Module::Module(const link_map& map) : name_(map.l_name), bias_(map.l_addr), dynamic_(map.l_ld) {
    read_dynamic_section();
}

Module::Module(const dl_phdr_info& info)
    : name_(info.dlpi_name), bias_(info.dlpi_addr), begin_(UINTPTR_MAX), segments_(info.dlpi_phdr, info.dlpi_phnum) {
    for (const auto& segment : segments_) {
        if (segment.p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const ElfW(Dyn)*>(bias_ + segment.p_vaddr);
        if (segment.p_type != PT_LOAD) continue;
        begin_ = std::min(begin_, bias_ + segment.p_vaddr);
        end_ = std::max(end_, bias_ + segment.p_vaddr + segment.p_memsz);
    }
    begin_ = std::min(begin_, end_);
    read_dynamic_section();
}

void Module::read_dynamic_section() {
    const ElfW(Rela) * tables[2] = {};
    size_t sizes[2] = {};
    size_t relative = 0;
    for (const auto* tag = dynamic_; tag != nullptr && tag->d_tag != DT_NULL; ++tag) {
        const uintptr_t value = tag->d_un.d_val;
        // The loader adds the bias to some of these in place, but not to all, nor in a read-only section.
        const auto point = [&]<class T>(const T*& at) {
            at = reinterpret_cast<const T*>(value < bias_ ? bias_ + value : value);
        };
        switch (tag->d_tag) {
            case DT_STRTAB: point(strings_); break;
            case DT_SYMTAB: point(symbols_); break;
            case DT_GNU_HASH: point(gnu_hash_); break;
            case DT_HASH: point(old_hash_); break;
            case DT_VERSYM: point(versions_); break;
            case DT_VERDEF: point(defined_versions_); break;
            case DT_VERNEED: point(needed_versions_); break;
            case DT_JMPREL: point(tables[0]); break;
            case DT_RELA: point(tables[1]); break;
            case DT_PLTRELSZ: sizes[0] = value / sizeof(ElfW(Rela)); break;
            case DT_RELASZ: sizes[1] = value / sizeof(ElfW(Rela)); break;
            case DT_RELACOUNT: relative = value; break;
            case DT_SONAME: soname_ = value; break;
            default: break;
        }
    }
    if (tables[0] != nullptr) relocations_[0] = {tables[0], sizes[0]};
    // The first entries, which are most of them, name no symbol.
    if (tables[1] != nullptr) relocations_[1] = std::span(tables[1], sizes[1]).subspan(std::min(relative, sizes[1]));
}

AddressRange Module::segment_at(const void* address) const {
    if (!AddressRange{begin_, end_ - begin_}.contains(address)) return {};
    for (const auto& segment : segments_) {
        const AddressRange range{bias_ + segment.p_vaddr, segment.p_memsz};
        if (segment.p_type == PT_LOAD && range.contains(address)) return range;
    }
    return {};
}

std::string Module::path() const { return name().empty() ? read_link("/proc/self/exe") : real_path(name_); }

std::string Module::build_id() const {
    for (const auto& segment : segments_) {
        const auto aligned = [&](size_t size) {
            return segment.p_align == 8 ? (size + 7) & ~size_t{7} : (size + 3) & ~size_t{3};
        };
        for (size_t at = 0; segment.p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
            const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(bias_ + segment.p_vaddr + at);
            const size_t content = aligned(sizeof *note + note->n_namesz);
            at += aligned(content + note->n_descsz);
            if (note->n_type != NT_GNU_BUILD_ID || at > segment.p_memsz) continue;
            std::string hex;
            for (const uint8_t byte : std::span(past<uint8_t>(note, content), note->n_descsz))
                hex += fmt::format("{:02x}", byte);
            return hex;
        }
    }
    return {};
}

const char* Module::defined_version(size_t symbol) const {
    const unsigned index = versions_ != nullptr ? versions_[symbol] & ~hidden_version : VER_NDX_GLOBAL;
    for (const auto* entry = defined_versions_; entry != nullptr && index > VER_NDX_GLOBAL;
         entry = entry->vd_next != 0 ? past<ElfW(Verdef)>(entry, entry->vd_next) : nullptr) {
        if (entry->vd_ndx == index) return strings_ + past<ElfW(Verdaux)>(entry, entry->vd_aux)->vda_name;
    }
    return nullptr;
}

const char* Module::needed_version(size_t symbol) const {
    for (const auto* file = versions_ != nullptr ? needed_versions_ : nullptr; file != nullptr;
         file = file->vn_next != 0 ? past<ElfW(Verneed)>(file, file->vn_next) : nullptr) {
        const auto* entry = past<ElfW(Vernaux)>(file, file->vn_aux);
        for (unsigned i = 0; i < file->vn_cnt; ++i, entry = past<ElfW(Vernaux)>(entry, entry->vna_next)) {
            if (entry->vna_other == (versions_[symbol] & ~hidden_version)) return strings_ + entry->vna_name;
        }
    }
    // A module may also reach its own export through the loader.
    return defined_version(symbol);
}

bool Module::accept(size_t symbol, std::string_view name, const char* version, Definition& into) const {
    const auto& entry = symbols_[symbol];
    if (entry.st_shndx == SHN_UNDEF || name != strings_ + entry.st_name) return false;
    const char* defined = defined_version(symbol);
    const bool hidden = versions_ != nullptr && (versions_[symbol] & hidden_version) != 0;
    if (version != nullptr && defined != nullptr ? std::strcmp(version, defined) != 0 : hidden) return false;
    into = {reinterpret_cast<void*>(bias_ + entry.st_value), defined};
    // An indirect function's symbol is that of its chooser.
    if (ELF64_ST_TYPE(entry.st_info) == STT_GNU_IFUNC) into.address = reinterpret_cast<void* (*)()>(into.address)();
    return true;
}

Module::Definition Module::definition(std::string_view symbol, const char* version) const {
    Definition found;
    if (gnu_hash_ != nullptr && gnu_hash_[0] != 0) {
        uint32_t hash = 5381;
        for (const unsigned char c : symbol) hash = hash * 33 + c;
        const uint32_t* buckets = past<uint32_t>(gnu_hash_ + 4, gnu_hash_[2] * sizeof(ElfW(Addr)));
        const uint32_t* chain = buckets + gnu_hash_[0];
        for (uint32_t index = buckets[hash % gnu_hash_[0]]; index != 0; ++index) {
            const uint32_t link = chain[index - gnu_hash_[1]];
            if (((link | 1) == (hash | 1) && accept(index, symbol, version, found)) || (link & 1) != 0) break;
        }
    } else if (old_hash_ != nullptr) {
        for (uint32_t index = 1; index < old_hash_[1] && !accept(index, symbol, version, found);) ++index;
    }
    return found;
}

std::vector<std::string_view> Module::needed() const {
    std::vector<std::string_view> names;
    for (const auto* tag = dynamic_; tag != nullptr && tag->d_tag != DT_NULL; ++tag) {
        if (tag->d_tag == DT_NEEDED) names.emplace_back(strings_ + tag->d_un.d_val);
    }
    return names;
}

std::vector<Import> Module::imports(bool (*wanted)(const char*)) const {
    std::vector<Import> found;
    for (const auto table : relocations_) {
        for (const auto& relocation : table) {
            const size_t symbol = ELF64_R_SYM(relocation.r_info);
            if (symbol == 0 || !wanted(strings_ + symbols_[symbol].st_name)) continue;
            found.push_back({strings_ + symbols_[symbol].st_name, needed_version(symbol),
                             reinterpret_cast<void**>(bias_ + relocation.r_offset),
                             ELF64_ST_BIND(symbols_[symbol].st_info) == STB_WEAK,
                             ELF64_R_TYPE(relocation.r_info) == absolute_relocation,
                             ELF64_R_TYPE(relocation.r_info) == call_relocation});
        }
    }
    return found;
}

/// The GNU table does not say. Its last chain ends at the last symbol.
size_t Module::symbol_count() const {
    if (old_hash_ != nullptr) return old_hash_[1];
    if (gnu_hash_ == nullptr || gnu_hash_[0] == 0) return 0;
    const std::span buckets(past<uint32_t>(gnu_hash_ + 4, gnu_hash_[2] * sizeof(ElfW(Addr))), gnu_hash_[0]);
    const uint32_t* chain = buckets.data() + buckets.size();
    uint32_t last = std::ranges::max(buckets);
    if (last == 0) return 0;
    while ((chain[last - gnu_hash_[1]] & 1) == 0) ++last;
    return last + 1;
}

/// Undefined symbols mostly come first, but one that is both called and has its address taken may be anywhere.
bool Module::leaves_undefined(bool (*wanted)(const char*)) const {
    const size_t count = symbol_count();
    if (count == 0) return !imports(wanted).empty();
    return std::ranges::any_of(std::span(symbols_, count), [&](const ElfW(Sym) & symbol) {
        return symbol.st_shndx == SHN_UNDEF && wanted(strings_ + symbol.st_name);
    });
}

const ElfW(Phdr) * Module::segment(uint32_t type) const {
    const auto found = std::ranges::find(segments_, type, &ElfW(Phdr)::p_type);
    return found != segments_.end() ? &*found : nullptr;
}

void Module::redirect(void** slot, void* destination) const {
    // Writing through the kernel changes no page's protection, so it cannot race with the loader.
    const Descriptor memory(open("/proc/self/mem", O_WRONLY | O_CLOEXEC));
    if (memory && pwrite(memory.get(), &destination, sizeof destination, reinterpret_cast<off_t>(slot)) > 0) return;

    // A sandbox may have no /proc. The loader protects only the pages that the segment covers to their end.
    const auto page_of = [](uintptr_t address) { return address / page_size * page_size; };
    const uintptr_t page = page_of(reinterpret_cast<uintptr_t>(slot));
    const ElfW(Phdr)* sealed = segment(PT_GNU_RELRO);
    const bool is_sealed = sealed != nullptr && page >= page_of(bias_ + sealed->p_vaddr) &&
                           page < page_of(bias_ + sealed->p_vaddr + sealed->p_memsz);
    if (is_sealed && mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
    *slot = destination;
    if (is_sealed) mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
}

void with_modules(const std::function<void(Modules)>& visit) {
    struct Visit {
        const std::function<void(Modules)>& visit;
        std::vector<Module> modules;
        size_t count = 0;
        bool failed = false;
    } state{visit, {}};
    // The loader's list is locked during a callback, and the lock is recursive. No exception may pass through it.
    const auto count = [](dl_phdr_info*, size_t, void* data) { return ++static_cast<Visit*>(data)->count, 0; };
    const auto collect = [](dl_phdr_info* info, size_t, void* data) {
        return static_cast<Visit*>(data)->modules.emplace_back(*info), 0;
    };
    static constexpr int (*steps[])(dl_phdr_info*, size_t, void*) = {count, collect};
    const auto locked = [](dl_phdr_info*, size_t, void* data) {
        auto& self = *static_cast<Visit*>(data);
        try {
            iterate_modules(steps[0], data);
            self.modules.reserve(self.count);
            iterate_modules(steps[1], data);
            self.visit(self.modules);
        } catch (const std::exception&) {
            self.failed = true;
        }
        return 1;
    };
    const ListUse use(ListUse::in_any_case);
    iterate_modules(locked, &state);
    if (state.failed) throw std::bad_alloc();
}

const Module* module_at(Modules modules, const void* address) {
    const auto found = std::ranges::find_if(modules, [&](const Module& module) { return module.contains(address); });
    return found != modules.end() ? &*found : nullptr;
}

}  // namespace cuguard::shim
