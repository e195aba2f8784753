#include "shim/interpose/list_use.hpp"

#include <sched.h>
#include <sys/auxv.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "shim/interpose/next_function.hpp"
#include "shim/interpose/own_work.hpp"

namespace cuguard::shim {
namespace {

using namespace std::chrono_literals;

/// Either side may be waiting for a lock that the other holds, so neither waits longer than this.
constexpr auto patience = 500ms;

/// Threads count themselves in different cache lines.
struct alignas(64) Counter {
    std::atomic<int> inside;
    std::atomic<int> written_off;  ///< of those, how many seem to have jumped away for good
};
constinit Counter counters[16];
constinit std::atomic<unsigned> next_counter = 0;
constinit std::atomic<int> forks = 0;
constinit std::atomic<int> unloadings = 0;
constinit std::atomic<int> iterations_of_host = 0;

struct Own {
    Counter* counter;
    int depth;
    int unloadings;
    int iterations;
};
CUGUARD_THREAD_LOCAL Own own{};

constinit NextFunction<int(ModuleVisitor*, void*)> next_iterate("dl_iterate_phdr");
constinit std::atomic<bool> lock_is_lost = false;
/// Stands in for the loader's lock once that is lost.
constinit std::recursive_mutex substitute_lock;

/// Returns whether it came true.
bool wait_until(auto condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() >= deadline) return false;
        sched_yield();
    }
    return true;
}

int own_share_of(const Counter& counter) { return own.depth > 0 && own.counter == &counter ? 1 : 0; }

void wait_for_other_users() {
    for (Counter& counter : counters) {
        const auto others = [&] { return counter.inside - own_share_of(counter); };
        counter.written_off = std::min<int>(counter.written_off, others());
        if (others() <= counter.written_off) continue;
        if (!wait_until([&] { return others() <= counter.written_off; })) counter.written_off = others();
    }
}

bool others_are_unloading() { return unloadings > own.unloadings; }

/// Steps back while it waits, so that the fork can go first.
[[gnu::noinline]] void make_way_for_fork() {
    wait_until([] {
        --own.counter->inside;
        sched_yield();
        ++own.counter->inside;
        return forks == 0;
    });
}

/// Counts the thread in, and returns whether it did.
[[gnu::always_inline]] inline bool enter(ListUse::Need need) {
    const auto stays_out = [&] { return need == ListUse::if_free && others_are_unloading(); };
    // This is asked first too, or threads that keep trying would keep the dlclose waiting.
    if (stays_out()) return false;
    if (own.counter == nullptr) own.counter = &counters[next_counter++ % std::size(counters)];
    ++own.counter->inside;
    if (forks != 0) [[unlikely]] {
        make_way_for_fork();
    }
    if (!stays_out()) return true;
    --own.counter->inside;
    return false;
}

/// With its lock held for good, the loader can neither add a module nor remove one. If it does add one after all, the
/// lock was only about to be taken: see trust_list_lock().
int iterate_without_lock(ModuleVisitor* visit, void* data) {
    const std::lock_guard lock(substitute_lock);
    for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
        dl_phdr_info info{.dlpi_addr = map->l_addr, .dlpi_name = map->l_name};
        if (map == _r_debug.r_map) {
            info.dlpi_phdr = reinterpret_cast<const ElfW(Phdr)*>(getauxval(AT_PHDR));
            info.dlpi_phnum = static_cast<ElfW(Half)>(getauxval(AT_PHNUM));
        } else if (map->l_addr != 0) {
            const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(map->l_addr);
            info.dlpi_phdr = reinterpret_cast<const ElfW(Phdr)*>(map->l_addr + header->e_phoff);
            info.dlpi_phnum = header->e_phnum;
        }
        if (const int result = visit(&info, sizeof info, data); result != 0) return result;
    }
    return 0;
}

}  // namespace

ListUse::ListUse(Need need) {
    if (own.depth == 0 && !enter(need)) {
        would_wait_ = true;
        return;
    }
    ++own.depth;
}

ListUse::~ListUse() {
    if (would_wait_ || own.depth == 0) return;
    if (--own.depth == 0) --own.counter->inside;
}

void abandon_list_use() {
    if (std::exchange(own.depth, 0) > 0) --own.counter->inside;
}

void begin_unloading() {
    ++own.unloadings;
    ++unloadings;
    wait_for_other_users();
}

void end_unloading() {
    --unloadings;
    --own.unloadings;
}

int iterate_for_host(ModuleVisitor* visit, void* data) {
    ++own.iterations;
    ++iterations_of_host;
    const int result = next_iterate.get()(visit, data);
    --iterations_of_host;
    --own.iterations;
    return result;
}

int iterate_modules(ModuleVisitor* visit, void* data) {
    return lock_is_lost ? iterate_without_lock(visit, data) : next_iterate.get()(visit, data);
}

void trust_list_lock() { lock_is_lost = false; }

bool is_list_lock_lost() { return lock_is_lost; }

void pause_list_use() {
    ++forks;
    wait_for_other_users();
}

void resume_list_use() { --forks; }

void reset_list_use_in_child() {
    forks = 0;
    if (iterations_of_host > 0 || others_are_unloading()) lock_is_lost = true;
    new (&substitute_lock) std::recursive_mutex;
    iterations_of_host = own.iterations;
    unloadings = own.unloadings;
    for (Counter& counter : counters) {
        counter.inside = own_share_of(counter);
        counter.written_off = 0;
    }
}

}  // namespace cuguard::shim
