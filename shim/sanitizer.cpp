// Lets a program that is built with AddressSanitizer start.
//
// The sanitizer aborts unless its runtime is the first library that dl_iterate_phdr lists, for fear that an earlier one
// replaces malloc. Ours does not. The sanitizer has an option for that, but a default that we export is hidden by the
// program's own, and ASAN_OPTIONS is read before any code of ours could set it. So in a process that has the sanitizer,
// dl_iterate_phdr lists this library last. Every module is still listed, as the leak checker needs, and the check on
// the order gives the answer that it would have given without us.
#include <link.h>

#include <cstddef>
#include <initializer_list>

#include "shim/interpose/list_use.hpp"

// The linker's names for where this library starts, and where its code ends.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_init();

namespace cuguard::shim {
namespace {

bool is_ours(const void* address) { return address >= __ehdr_start && address < __etext; }

/// One pass over the modules, which shows the caller either this library or all the others.
struct Pass {
    ModuleVisitor* visit;
    void* data;
    bool shows_us;
};

int visit_in_pass(dl_phdr_info* module, size_t size, void* argument) {
    const Pass& pass = *static_cast<Pass*>(argument);
    return is_ours(module->dlpi_phdr) == pass.shows_us ? pass.visit(module, size, pass.data) : 0;
}

int iterate_with_us_last(ModuleVisitor* visit, void* data) {
    for (const bool shows_us : {false, true}) {
        Pass pass{visit, data, shows_us};
        if (const int result = iterate_for_host(visit_in_pass, &pass); result != 0) return result;
    }
    return 0;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int dl_iterate_phdr(ModuleVisitor* visit, void* data) {
    if (&__asan_init != nullptr) return iterate_with_us_last(visit, data);
    return iterate_for_host(visit, data);
}

}  // namespace cuguard::shim
