#include "shim/record/identity.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

/// The innermost launcher first: torchrun may itself run under mpirun or Slurm.
constexpr std::string_view rank_variables = "RANK OMPI_COMM_WORLD_RANK PMIX_RANK PMI_RANK SLURM_PROCID";

/// The script or module that a Python interpreter was given.
std::string script_name() {
    if (!file_name(read_link("/proc/self/exe")).starts_with("python")) return {};
    const std::string command = read_file("/proc/self/cmdline", 64 * KiB);
    const auto words = split(command, std::string_view("\0", 1));
    for (size_t i = 1; i < words.size(); ++i) {
        const std::string_view word = words[i];
        if (!word.starts_with('-')) return std::string(file_name(word));
        // Options may be run together, and these four take the rest of the word or else the next one.
        const size_t option = word.starts_with("--") ? word.npos : word.find_first_of("cmWX");
        if (word == "-" || (option != word.npos && word[option] == 'c')) break;
        if (option == word.npos) continue;
        const std::string_view value = option + 1 < word.size() ? word.substr(option + 1)
                                       : ++i < words.size()     ? words[i]
                                                                : "";
        if (word[option] == 'm') return std::string(value);
    }
    return {};
}

std::string describe(const Amount& amount) {
    if (amount.bytes == UINT64_MAX) return fmt::format("{:g}%", amount.share * 100);
    return format_size(amount.bytes);
}

}  // namespace

std::string_view program_name() {
    // A process may have rewritten its name into a title that shows its arguments.
    const std::string_view name = program_invocation_short_name;
    return name.substr(0, name.find(' '));
}

fact::Process describe_process(const Settings& settings) {
    fact::Process process{.release = CUGUARD_VERSION,
                          .program = std::string(program_name()),
                          .parent = getppid(),
                          .script = script_name(),
                          .fix = settings.fix};
    if (char host[256] = {}; gethostname(host, sizeof host - 1) == 0) process.host = host;
    for (const std::string_view name : split(rank_variables, " ")) {
        const char* value = environment_value(name);
        const auto rank = value != nullptr ? parse_integer<uint32_t>(trim(value)) : std::nullopt;
        if (rank && !process.rank) process.rank = rank;
    }
    if (const char* card = environment_value(internal_variable::card)) process.simulated = card;
    process.tensors = split(tensors_choices, " ")[static_cast<size_t>(settings.tensors)];
    if (settings.reserve) process.reserve = describe(*settings.reserve);
    if (settings.limit) process.limit = describe(*settings.limit);
    if (settings.retry.count() > 0) process.retry_ms = settings.retry.count();
    return process;
}

}  // namespace cuguard::shim
