// The kinds of relocation that the shim tells apart, for x86-64.
#pragma once

#include <elf.h>

namespace cuguard::shim {

/// Puts a symbol's address into data.
constexpr unsigned absolute_relocation = R_X86_64_64;
/// Puts it where only calls use it.
constexpr unsigned call_relocation = R_X86_64_JUMP_SLOT;

}  // namespace cuguard::shim
