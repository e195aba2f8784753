// The variables through which select_card() reaches the stand-ins, in every descendant.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace cuguard::sim {

constexpr const char* card_variable = "CUGUARD_SIM";
/// The file on which processes post what they hold: a path, or the name of a memory file.
constexpr const char* board_variable = "CUGUARD_SIM_BOARD";
constexpr long board_bytes = 256L * 1024;

// The loader's auditor is in every process, so it gets what it needs ready-made and parses no card.
constexpr const char* directory_variable = "CUGUARD_SIM_DIRECTORY";
constexpr const char* hide_variable = "CUGUARD_SIM_HIDE";
constexpr const char* toolkit_variable = "CUGUARD_SIM_TOOLKIT";

/// A file with no path, which goes when its last descriptor does. glibc 2.17 has no wrapper for this.
inline int make_memory_file(const char* name) { return static_cast<int>(syscall(SYS_memfd_create, name, 0)); }

}  // namespace cuguard::sim
