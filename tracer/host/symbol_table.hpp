// Finds symbols that a library does not export, in the table that an unstripped file has.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

namespace cuguard {

struct FileSymbol {
    uint64_t value = 0;  ///< its address, less the module's load bias
    uint64_t size = 0;
};

/// Those of the names that the file defines. It reads a piece at a time, since the tables can take 100 MB.
std::map<std::string_view, FileSymbol> find_in_symbol_table(const std::string& path,
                                                            std::initializer_list<std::string_view> names);

}  // namespace cuguard
