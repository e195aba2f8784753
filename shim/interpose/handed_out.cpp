#include "shim/interpose/handed_out.hpp"

#include <atomic>

#include "shim/interpose/module.hpp"

namespace cuguard::shim {
namespace {

/// A dispatcher and the part behind it have functions of one name, so two are kept for each.
struct Functions {
    std::atomic<const void*> latest;
    std::atomic<const void*> previous;
};
constinit Functions functions[entry_count];
constinit std::atomic<uint32_t> noticed = 0;

}  // namespace

void notice_function(Entry entry, const void* function) {
    Functions& known = functions[static_cast<size_t>(entry)];
    const void* displaced = known.latest.exchange(function);
    if (displaced == function) return;
    known.previous = displaced;
    ++noticed;
}

bool is_in_use(const Module& module) {
    return std::ranges::any_of(functions, [&](const Functions& known) {
        return module.contains(known.latest) || module.contains(known.previous);
    });
}

uint32_t functions_noticed() { return noticed; }

}  // namespace cuguard::shim
