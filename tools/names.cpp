#include "tools/names.hpp"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>

#include "tracer/text.hpp"

namespace cuguard {
namespace {

std::string demangled(const char* symbol) {
    const std::string bare(symbol, std::strcspn(symbol, "@"));
    int status = 0;
    const std::unique_ptr<char, void (*)(void*)> name(
        bare.starts_with("_Z") ? abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, &status) : nullptr, std::free);
    return name ? name.get() : bare;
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
    std::string look_up(Dwarf_Addr address) const {
        GElf_Off offset = 0;
        GElf_Sym symbol{};
        const char* function = dwfl_module_addrinfo(module_, address, &offset, &symbol, nullptr, nullptr, nullptr);
        // In a stripped library, the nearest exported name is some other function's.
        if (function == nullptr || offset >= symbol.st_size) return {};
        int line = 0;
        Dwfl_Line* source = dwfl_module_getsrc(module_, address);
        const char* file =
            source != nullptr ? dwfl_lineinfo(source, nullptr, &line, nullptr, nullptr, nullptr) : nullptr;
        return file != nullptr ? fmt::format("{} ({}:{})", demangled(function), file_name(file), line)
                               : demangled(function);
    }

    static constexpr Dwfl_Callbacks callbacks{.find_debuginfo = dwfl_standard_find_debuginfo};

    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{dwfl_begin(&callbacks), dwfl_end};
    Dwfl_Module* module_ = nullptr;
    std::map<uint64_t, std::string> names_;
};

}  // namespace

FrameNamer make_namer() {
    // libdw would otherwise ask a server for debug information, and tell it what the user runs.
    unsetenv("DEBUGINFOD_URLS");
    const auto binaries = std::make_shared<std::map<std::pair<std::string, std::string>, Binary>>();
    return [binaries](const Note& module, uint64_t offset) {
        const std::pair<std::string, std::string> key(module.text("path"), module.text("build_id"));
        return binaries->try_emplace(key, key.first, key.second).first->second.name(offset);
    };
}

}  // namespace cuguard
