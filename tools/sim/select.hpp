// Puts a process and its descendants on a simulated card.
#pragma once

#include <string>

#include "tools/sim/card.hpp"

namespace cuguard::sim {

/// Sets this process's environment so that whatever it executes, and all descendants of that, run on one `card`.
/// `library_dir` is PREFIX/lib. One descriptor is left open for them to inherit. Throws InputError.
void select_card(const Card& card, const std::string& library_dir);

}  // namespace cuguard::sim
