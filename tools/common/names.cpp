#include "tools/common/names.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>
#include <ranges>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

std::string demangled(const char* symbol) {
    const std::string bare(symbol, std::strcspn(symbol, "@"));
    int status = 0;
    const std::unique_ptr<char, void (*)(void*)> name(
        bare.starts_with("_Z") ? abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, &status) : nullptr, std::free);
    return name ? name.get() : bare;
}

struct Position {
    std::string function;
    const char* file = nullptr;
    int line = 0;
};

bool is_installed_header(std::string_view file) {
    return file.starts_with("/usr/include/") || contains(file, "/include/c++/") || contains(file, "/include/thrust/") ||
           file_name(file).starts_with("cuda_runtime");
}

Dwarf_Word number(Dwarf_Die& entry, unsigned name) {
    Dwarf_Attribute attribute{};
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value);
    return value;
}

/// The inlined calls around `address`, outermost first. dwarf_getscopes stops at the innermost one.
void find_inlined(Dwarf_Die& parent, Dwarf_Addr address, std::vector<Dwarf_Die>& found) {
    Dwarf_Die child{};
    for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_tag(&child) != DW_TAG_namespace && dwarf_haspc(&child, address) != 1) continue;
        if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) found.push_back(child);
        find_inlined(child, address, found);
    }
}

class Binary {
public:
    Binary(const std::string& path, std::string_view build_id) {
        // The path comes from a trace, so it may name a device or a pipe.
        struct stat status{};
        if (build_id.empty() || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
        module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), -1, 0, true);
        dwfl_report_end(session_.get(), nullptr, nullptr);
        const unsigned char* bits = nullptr;
        GElf_Addr address = 0;
        const int length = module_ != nullptr ? dwfl_module_build_id(module_, &bits, &address) : 0;
        if (length <= 0 || fmt::format("{:02x}", fmt::join(bits, bits + length, "")) != build_id) module_ = nullptr;
    }

    const std::string& name(uint64_t return_address) {
        const auto [entry, added] = names_.try_emplace(return_address);
        if (added && module_ != nullptr) entry->second = look_up(return_address - 1);
        return entry->second;
    }

private:
    struct Symbol {
        Dwarf_Addr start;
        Dwarf_Addr end;
        const char* name;
    };

    /// libdw's own search reads the whole table for each address, and a framework's has half a million entries.
    const char* function_at(Dwarf_Addr address) {
        if (!symbols_) {
            symbols_.emplace();
            for (int index = dwfl_module_getsymtab(module_); --index > 0;) {
                GElf_Sym symbol{};
                GElf_Addr start = 0;
                const char* name = dwfl_module_getsym_info(module_, index, &symbol, &start, nullptr, nullptr, nullptr);
                if (name != nullptr && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0)
                    symbols_->push_back({start, start + symbol.st_size, name});
            }
            std::ranges::sort(*symbols_, {}, &Symbol::start);
        }
        const auto after = std::ranges::upper_bound(*symbols_, address, {}, &Symbol::start);
        // In a stripped library, the nearest exported name is some other function's.
        return after != symbols_->begin() && address < after[-1].end ? after[-1].name : nullptr;
    }

    /// The line table describes the innermost inlined function, which the symbol does not name. Code that was inlined
    /// from an installed header, such as cudaMalloc's template, is put down to the line that called it.
    void follow_inlining(Dwarf_Addr address, Position& position) const {
        Dwarf_Addr bias = 0;
        Dwarf_Die* unit = dwfl_module_addrdie(module_, address, &bias);
        Dwarf_Files* files = nullptr;
        if (unit == nullptr || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return;
        std::vector<Dwarf_Die> inlined;
        find_inlined(*unit, address - bias, inlined);
        for (Dwarf_Die& scope : inlined | std::views::reverse) {
            const char* caller = dwarf_filesrc(files, number(scope, DW_AT_call_file), nullptr, nullptr);
            if (caller == nullptr || !is_installed_header(position.file)) {
                if (const char* name = dwarf_diename(&scope)) position.function = name;
                return;
            }
            position.file = caller;
            position.line = static_cast<int>(number(scope, DW_AT_call_line));
        }
    }

    std::string look_up(Dwarf_Addr address) {
        const char* symbol = function_at(address);
        if (symbol == nullptr) return {};
        Position position{demangled(symbol)};
        if (Dwfl_Line* source = dwfl_module_getsrc(module_, address))
            position.file = dwfl_lineinfo(source, nullptr, &position.line, nullptr, nullptr, nullptr);
        if (position.file == nullptr) return position.function;
        follow_inlining(address, position);
        return fmt::format("{} ({}:{})", position.function, file_name(position.file), position.line);
    }

    static constexpr Dwfl_Callbacks callbacks{.find_debuginfo = dwfl_standard_find_debuginfo};

    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{dwfl_begin(&callbacks), dwfl_end};
    Dwfl_Module* module_ = nullptr;
    std::optional<std::vector<Symbol>> symbols_;
    std::map<uint64_t, std::string> names_;
};

}  // namespace

FrameNamer make_namer() {
    // libdw would otherwise ask a server for debug information, and tell it what the user runs.
    unsetenv("DEBUGINFOD_URLS");
    const auto binaries = std::make_shared<std::map<std::pair<std::string, std::string>, Binary>>();
    return [binaries](const fact::Module& module, uint64_t offset) {
        const std::pair<std::string, std::string> key(module.path, module.build_id);
        return binaries->try_emplace(key, key.first, key.second).first->second.name(offset);
    };
}

}  // namespace cuguard
