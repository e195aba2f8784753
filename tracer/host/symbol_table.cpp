#include "tracer/host/symbol_table.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "tracer/base/system.hpp"
#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr size_t piece_size = 256 * KiB;
/// Pieces of text overlap by more than any name that is looked for.
constexpr size_t overlap = KiB;

/// As much as could be read.
template <class T>
std::span<T> read_at(const Descriptor& file, uint64_t offset, std::span<T> into) {
    const ssize_t got = pread(file.get(), into.data(), into.size_bytes(), static_cast<off_t>(offset));
    return into.first(std::max<ssize_t>(got, 0) / sizeof(T));
}

/// The longest text that all the names have in common, so that one search finds them all.
std::string_view common_part(Names names) {
    const std::string_view first = *names.begin();
    for (size_t length = first.size(); length > 1; --length) {
        for (size_t at = 0; at + length <= first.size(); ++at) {
            const std::string_view part = first.substr(at, length);
            if (std::ranges::all_of(names, [&](std::string_view name) { return name.find(part) != name.npos; }))
                return part;
        }
    }
    return first.substr(0, 1);
}

/// Where each name starts in the table of strings.
std::map<uint64_t, std::string_view> find_names(const Descriptor& file, const Elf64_Shdr& strings, Names names) {
    const std::string_view common = common_part(names);
    std::map<uint64_t, std::string_view> found;
    std::vector<char> buffer(piece_size + overlap);
    for (uint64_t start = 0; start < strings.sh_size; start += piece_size) {
        const std::span<char> piece = read_at(file, strings.sh_offset + start, std::span(buffer));
        if (piece.empty()) break;
        if (memmem(piece.data(), piece.size(), common.data(), common.size()) == nullptr) continue;
        const std::string_view text(piece.data(), piece.size());
        for (const std::string_view name : names) {
            const std::string whole = std::string(name) + '\0';
            for (size_t at = text.find(whole); at != text.npos; at = text.find(whole, at + 1)) found[start + at] = name;
        }
    }
    return found;
}

}  // namespace

std::map<std::string_view, FileSymbol> find_in_symbol_table(const std::string& path, Names names) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    Elf64_Ehdr header{};
    if (read_at(file, 0, std::span<Elf64_Ehdr>(&header, 1)).empty()) return {};
    std::vector<Elf64_Shdr> room(header.e_shnum);
    const std::span<Elf64_Shdr> sections = read_at(file, header.e_shoff, std::span(room));
    const auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    if (table == sections.end() || table->sh_link >= sections.size()) return {};

    const std::map<uint64_t, std::string_view> wanted = find_names(file, sections[table->sh_link], names);
    std::map<std::string_view, FileSymbol> found;
    std::vector<Elf64_Sym> buffer(piece_size / sizeof(Elf64_Sym));
    for (uint64_t left = table->sh_size / sizeof(Elf64_Sym), offset = table->sh_offset; left > 0 && !wanted.empty();) {
        const auto piece = read_at(file, offset, std::span(buffer).first(std::min<uint64_t>(left, buffer.size())));
        if (piece.empty()) break;
        for (const Elf64_Sym& symbol : piece) {
            const auto name = wanted.find(symbol.st_name);
            if (name != wanted.end() && symbol.st_shndx != SHN_UNDEF)
                found[name->second] = {symbol.st_value, symbol.st_size};
        }
        left -= piece.size();
        offset += piece.size_bytes();
    }
    return found;
}

}  // namespace cuguard
