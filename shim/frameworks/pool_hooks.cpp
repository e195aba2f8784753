#include "shim/frameworks/pool_hooks.hpp"

namespace cuguard::shim {

void* target_of(Modules all, const Module& importer, const Import& import) {
    // Until it is bound, it leads to the importer's own stub.
    if (*import.slot != nullptr && !importer.contains(*import.slot)) return *import.slot;
    for (const Module& module : all) {
        if (void* definition = module.definition(import.name, import.version).address) return definition;
    }
    return nullptr;
}

void hook_pools(Modules all, Modules arrived) {
    for (const Module& module : arrived) {
        hook_pytorch_pool(all, module);
        hook_bfc_pool(all, module);
        hook_entries(all, module);
    }
}

}  // namespace cuguard::shim
