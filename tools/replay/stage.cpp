#include "tools/replay/stage.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "tools/replay/counterpart.hpp"
#include "tools/replay/cuda.hpp"

namespace cuguard::replaying {
namespace {

constexpr uint64_t per_thread_stream = 2;  // the last of the constants that stand for a default stream
constexpr unsigned non_blocking = 1;
constexpr int relaxed_capture = 2;

/// Whether the program owns the memory, and CUDA only pins it.
bool registers(const CallInfo& row) {
    return row.effect == Effect::allocate && !row.columns[row.index(Role::object)].output;
}

/// A trace must not be able to pin all of a machine's memory.
uint64_t most_pinned() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2; }

}  // namespace

Stage::Stage(const Part& part) : part_(part), stack_log_(fopen(part.stack_log.c_str(), "we"), fclose) {
    if (!stack_log_) throw InputError("cannot write in the temporary directory: " + error_text(errno));
}

int Stage::gpu(int device) const {
    const auto found = part_.gpus.find(device);
    return found != part_.gpus.end() ? found->second : 0;
}

Stage::Objects& Stage::table(const CallInfo& row) {
    if (row.is_library()) return objects_[5 + static_cast<size_t>(row.api)];
    switch (row.space) {
        case Space::array: return objects_[1];
        case Space::host: return objects_[2];
        case Space::physical: return objects_[3];
        case Space::none: return objects_[4];
        default: return objects_[0];
    }
}

bool Stage::enter(const Place& place) {
    uint64_t wanted = 0;
    if (place.device != no_device) {
        if (!contexts_.contains(place.context)) {
            // It was made out of the trace's sight.
            Call primary{.id = CallId::cuDevicePrimaryCtxRetain};
            set(primary, Role::device, place.device);
            set(primary, Role::object, place.context);
            if (!primaries_.contains(gpu(place.device))) {
                driver_call("cuInit", 0U);
                if (change_context(primary)->status != 0) return false;
            }
            contexts_[place.context] = primaries_[gpu(place.device)];
        }
        wanted = contexts_[place.context];
    }
    if (wanted != current_ || !knows_current_) {
        static const auto set_current =
            reinterpret_cast<int (*)(uint64_t)>(find_function(Api::driver, "cuCtxSetCurrent"));
        set_current(current_ = wanted);
    }
    // Without one, the runtime or a library may pick a context by itself.
    knows_current_ = wanted != 0;
    return wanted != 0;
}

bool Stage::can_issue(const Call& recorded) {
    const CallInfo& row = recorded.info();
    // A peer's memory and a green context cannot be had from their records.
    if (row.effect == Effect::import || (row.effect == Effect::other && row.has(Role::object))) return false;
    if (row.effect == Effect::end_capture) return capturing_.erase(recorded[Role::stream]) > 0;
    if (row.effect == Effect::begin_capture)
        return !row.has(Role::opaque) && capturing_.insert(recorded[Role::stream]).second;
    if (!part_.on_gpu) return true;
    if (row.effect == Effect::allocate && recorded.device() == no_device)
        return std::min(recorded.bytes(), largest_size) + pinned_ <= most_pinned();
    // A real communicator waits for its peers, and a real plan needs the sizes behind its pointers.
    return row.api != Api::nccl && (row.effect != Effect::create || !row.has(Role::opaque));
}

uint64_t Stage::stream(uint64_t recorded) {
    if (recorded <= per_thread_stream) return recorded;
    Object& ours = streams_[recorded];
    if (ours.value == 0 && driver_call("cuStreamCreate", &ours.value, non_blocking) == 0) ours.context = current_;
    return ours.value;
}

void Stage::translate(Call& call) {
    const CallInfo& row = call.info();
    if (row.has(Role::device) && call[Role::location] <= 1)
        set(call, Role::device, gpu(static_cast<int>(call[Role::device])));
    if (row.has(Role::stream)) set(call, Role::stream, stream(call[Role::stream]));
    if (row.has(Role::pool)) {
        const Objects& pools = table(info(CallId::cuMemPoolCreate));
        const auto made = pools.find(call[Role::pool]);
        uint64_t pool = made != pools.end() ? made->second.value : 0;
        if (pool == 0) driver_call("cuDeviceGetDefaultMemPool", &pool, gpu(call.device()));
        set(call, Role::pool, pool);
    }
    if (row.api != Api::nccl) return;
    // Ranks do not meet, and there is room for one communicator only.
    for (size_t i = 0; i < row.field_count; ++i) {
        if (row.columns[i].role == Role::plain) call.values[i] = 1;
    }
}

void Stage::make(Call& call) {
    const Effect effect = call.info().effect;
    if (effect == Effect::allocate || effect == Effect::create)
        fwrite_unlocked(&call.stack, sizeof call.stack, 1, stack_log_.get());
    if (effect == Effect::begin_capture) {
        // One thread here plays them all, so the ban on unsafe calls would fall on other threads' too.
        int mode = relaxed_capture;
        driver_call("cuThreadExchangeStreamCaptureMode", &mode);
    }
    invoke(call);
}

std::optional<Call> Stage::issue(const Call& recorded) {
    if (!can_issue(recorded)) return std::nullopt;
    Call call = recorded;
    switch (call.info().effect) {
        case Effect::allocate:
        case Effect::create: return allocate(call);
        case Effect::free:
        case Effect::destroy:
        case Effect::destroy_pool: return release(call);
        case Effect::map: return map(call);
        case Effect::unmap: return unmap(call);
        case Effect::retain: return retain(call);
        case Effect::open_context:
        case Effect::close_context:
        case Effect::retain_context:
        case Effect::release_context:
        case Effect::reset_device: return change_context(call);
        default:
            translate(call);
            make(call);
            if (call.info().effect == Effect::create_pool && call.status == 0) adopt(recorded, call);
            return call;
    }
}

std::optional<Call> Stage::allocate(Call call) {
    Objects& objects = table(call.info());
    if (const auto old = objects.find(call[Role::object]); old != objects.end() && call.status == 0) {
        // Another thread's free let go of this address, but had yet to return.
        discard(old->second);
        overtaken_.emplace(std::pair(&objects, old->first), call.end);
        objects.erase(call[Role::object]);
    }
    if (part_.on_gpu && call.info().space == Space::managed) {
        // Managed memory can spill to the host, and can hang a card that is oversubscribed.
        const uint64_t bytes = call.bytes();
        call.id = call.info().api == Api::driver ? CallId::cuMemAlloc_v2 : CallId::cudaMalloc;
        set(call, Role::bytes, bytes);
    }
    void* buffer = nullptr;
    if (registers(call.info())) {
        buffer =
            mmap(nullptr, call.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (buffer == MAP_FAILED) return std::nullopt;
        set(call, Role::object, reinterpret_cast<uintptr_t>(buffer));
    }
    translate(call);
    make(call);
    if (buffer != nullptr && call.status != 0) munmap(buffer, call.bytes());
    if (call.status == 0 && call.device() == no_device) pinned_ += call.bytes();
    return call;
}

void Stage::adopt(const Call& recorded, const Call& made) {
    const CallInfo& row = made.info();
    if (recorded[Role::object] == 0 && !row.is_library()) return;
    const bool outlives_context =
        row.space == Space::pooled || row.space == Space::physical || row.effect == Effect::create_pool;
    table(row)[recorded[Role::object]] = {
        made[Role::object], made[Role::bytes], outlives_context ? 0 : current_, recorded.end, 1, made.id};
}

void Stage::undo(const Call& made) {
    discard({.value = made[Role::object], .bytes = made[Role::bytes], .made_by = made.id});
}

bool Stage::was_overtaken(const Call& recorded) {
    const Effect effect = recorded.info().effect;
    if (overtaken_.empty() || (effect != Effect::free && effect != Effect::destroy)) return false;
    const auto [first, last] = overtaken_.equal_range({&table(recorded.info()), recorded[Role::object]});
    const auto found = std::find_if(first, last, [&](const auto& entry) { return recorded.start < entry.second; });
    if (found == last) return false;
    overtaken_.erase(found);
    return true;
}

void Stage::discard(const Object& object, Call& call) {
    translate(call);
    set(call, Role::object, object.value);
    make(call);
    if (call.status != 0 || info(object.made_by).space != Space::host) return;
    pinned_ -= std::min(pinned_, object.bytes);
    if (registers(info(object.made_by))) munmap(reinterpret_cast<void*>(object.value), object.bytes);
}

void Stage::discard(const Object& object) {
    const std::optional<CallId> id = counterpart(object.made_by);
    if (!id) return;
    Call call{.id = *id};
    discard(object, call);
}

std::optional<Call> Stage::release(Call call) {
    const CallInfo& row = call.info();
    if (call[Role::object] == 0 && row.effect == Effect::free) {
        discard({}, call);
        return call;
    }
    const uint64_t recorded = call[Role::object];
    Objects* objects = &table(row);
    auto entry = objects->find(recorded);
    if (entry == objects->end() && row.space == Space::linear) {
        // cudaFree also takes pinned host memory.
        objects = &table(info(CallId::cuMemFreeHost));
        entry = objects->find(recorded);
    }
    if (entry == objects->end()) return std::nullopt;
    // Only for a plain pointer is there a choice of function, and the wrong one can crash a library.
    const CallId made_by = entry->second.made_by;
    if (objects != &table(row) || (row.effect == Effect::free && row.space == Space::array) ||
        (row.effect == Effect::destroy && row.api != Api::nccl)) {
        call.id = counterpart(made_by).value_or(call.id);
    }
    discard(entry->second, call);
    if (--entry.value().references == 0) objects->erase(recorded);
    return call;
}

/// Reservations of addresses are not recorded, so each mapping gets one of its own.
std::optional<Call> Stage::map(Call call) {
    const Objects& handles = table(call.info());
    const auto handle = handles.find(call[Role::object]);
    if (handle == handles.end()) return std::nullopt;
    const uint64_t recorded = call[Role::address];
    Object mapping{.bytes = handle->second.bytes, .time = call.end};
    call.status = driver_call("cuMemAddressReserve", &mapping.value, mapping.bytes, size_t{}, uint64_t{}, uint64_t{});
    if (call.status != 0) return call;
    set(call, Role::address, mapping.value);
    set(call, Role::bytes, mapping.bytes);
    set(call, Role::object, handle->second.value);
    make(call);
    if (call.status == 0) mappings_[recorded] = mapping;
    return call;
}

std::optional<Call> Stage::unmap(Call call) {
    const uint64_t start = call[Role::address];
    const uint64_t length = call.bytes();
    std::optional<Call> last;
    for (auto entry = mappings_.lower_bound(start); entry != mappings_.end() && entry->first - start < length;
         entry = mappings_.erase(entry)) {
        set(call, Role::address, entry->second.value);
        set(call, Role::bytes, entry->second.bytes);
        make(call);
        driver_call("cuMemAddressFree", entry->second.value, entry->second.bytes);
        last = call;
    }
    return last;
}

std::optional<Call> Stage::retain(Call call) {
    auto mapping = mappings_.upper_bound(call[Role::address]);
    if (mapping == mappings_.begin()) return std::nullopt;
    const uint64_t recorded = call[Role::object];
    set(call, Role::address, (--mapping)->second.value);
    make(call);
    if (call.status != 0) return call;
    const Object fresh{call[Role::object], mapping->second.bytes, 0, call.end, 0, CallId::cuMemCreate};
    ++table(call.info()).try_emplace(recorded, fresh).first.value().references;
    return call;
}

std::optional<Call> Stage::change_context(Call call) {
    const CallInfo& row = call.info();
    const uint64_t recorded = call[Role::object];
    const int device = gpu(call.device());
    if (row.effect == Effect::close_context) {
        const auto ours = contexts_.find(recorded);
        if (ours == contexts_.end()) return std::nullopt;
        set(call, Role::object, ours->second);
    }
    translate(call);
    make(call);
    // The replay's thread keeps no stack of contexts.
    if (uint64_t popped = 0; call.status == 0 && row.effect == Effect::open_context)
        driver_call("cuCtxPopCurrent_v2", &popped);
    knows_current_ = false;
    if (call.status != 0) return call;

    if (row.makes_context()) {
        contexts_[recorded] = call[Role::object];
        if (row.effect == Effect::retain_context) primaries_[device] = call[Role::object];
    } else if (row.effect == Effect::close_context) {
        forget_context(call[Role::object]);
    } else if (const auto primary = primaries_.find(device); primary != primaries_.end()) {
        unsigned flags = 0;
        int active = 0;
        driver_call("cuDevicePrimaryCtxGetState", device, &flags, &active);
        if (active == 0) forget_context(primaries_.extract(primary).mapped());
    }
    return call;
}

void Stage::forget_context(uint64_t context) {
    std::erase_if(contexts_, [&](const auto& entry) { return entry.second == context; });
    std::erase_if(streams_, [&](const auto& entry) { return entry.second.context == context; });
    for (Objects& objects : objects_) {
        for (auto entry = objects.begin(); entry != objects.end();)
            entry = entry->second.context == context ? objects.erase(entry) : std::next(entry);
    }
}

}  // namespace cuguard::replaying
