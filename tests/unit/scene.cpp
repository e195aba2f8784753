#include "tests/unit/scene.hpp"

#include <catch2/catch_test_macros.hpp>

#include "tracer/calls/status.hpp"

namespace cuguard::test {
namespace {

constexpr int own_pid = 100;

void set(Call& call, Role role, uint64_t value) {
    if (call.info().has(role)) call.values[call.info().index(role)] = value;
}

}  // namespace

Scene::Scene(uint64_t total) : total_(total), free_(total - context_size) {
    state_.process.header.pid = own_pid;
    with(fact::Device{.total = total_, .name = "Test card", .capability = 86});
}

Call Scene::next_call(CallId id, int status, uint64_t bytes) {
    Call call{.id = id, .status = status, .place = place_};
    call.start = ++now_;
    call.end = ++now_;
    if (status == 0) set(call, Role::object, 0x1000 * now_);
    set(call, Role::bytes, bytes);
    return call;
}

Scene& Scene::apply(const Call& call) {
    state_.apply({.kind = Event::Kind::call, .time = call.end, .call = call});
    return *this;
}

Scene& Scene::note(Note note) {
    note.time = ++now_;
    note.thread = place_.thread;
    state_.apply({.kind = Event::Kind::note, .time = now_, .note = std::move(note)});
    return *this;
}

Scene& Scene::allocates(uint64_t bytes, int times, CallId id) {
    for (int i = 0; i < times; ++i) {
        const Call call = next_call(id, 0, bytes);
        objects_.push_back(call[Role::object]);
        if (call.info().space != Space::managed) free_ -= bytes;
        apply(call);
    }
    return *this;
}

Scene& Scene::frees_all() {
    for (const uint64_t object : std::exchange(objects_, {})) {
        Call call = next_call(CallId::cuMemFreeAsync, 0, 0);
        set(call, Role::object, object);
        apply(call);
    }
    return *this;
}

Scene& Scene::makes_handles(int count, uint64_t cost_of_each, CallId id) {
    for (int i = 0; i < count; ++i) {
        Call call = next_call(id, 0, 0);
        call.memory = {total_, free_, free_ - cost_of_each};
        free_ -= cost_of_each;
        apply(call);
    }
    return *this;
}

Scene& Scene::loses(uint64_t bytes) {
    free_ -= bytes;
    others_ += bytes;
    return *this;
}

Scene& Scene::beside(const fact::Holder& holder) {
    neighbours_.push_back(holder);
    return loses(holder.bytes.value_or(0));
}

Scene& Scene::without_context() {
    place_ = {.thread = place_.thread};
    free_ += context_size;
    return *this;
}

Scene& Scene::calls(CallId id, int status) { return apply(next_call(id, status, 0)); }

Scene& Scene::inside(CallId id, int status, uint64_t bytes, uint8_t flags) {
    if (!outer_start_) outer_start_ = ++now_;
    Call call = next_call(id, status, bytes);
    call.depth = 1;
    call.flags = flags;
    return apply(call);
}

Scene& Scene::has(const PoolScene& pool) {
    constexpr uint64_t spacing = 16 * GiB;
    const Tally tensors{pool.used_blocks * pool.used_bytes, pool.used_blocks};
    pool_ = {.pool = {.kind = pool.kind,
                      .allocated = tensors.bytes,
                      .reserved = pool.blocks * pool.block_bytes,
                      .sites = {{.live = tensors}},
                      .statements = {{pool.trend, tensors.bytes}}},
             .valid_until = UINT64_MAX,
             .surge = pool.surge};
    for (uint64_t block = 1; block <= pool.blocks; ++block) {
        Call call = next_call(CallId::cuMemAlloc_v2, 0, pool.block_bytes);
        set(call, Role::object, block * spacing);
        free_ -= pool.block_bytes;
        apply(call);
        if (block > pool.used_blocks) continue;
        pool_->layout.insert(pool_->layout.end(), {block == 1 ? spacing : spacing - pool.used_bytes, pool.used_bytes});
    }
    return *this;
}

Scene& Scene::refuses(uint64_t bytes) {
    outer_start_ = 0;
    return fails(CallId::cudaMalloc, cuda_status::out_of_memory, bytes, Call::in_pool);
}

Scene& Scene::fails(CallId id, int status, uint64_t bytes, uint8_t flags) {
    if (pool_) {
        pool_->refuses = flags == Call::in_pool;
        state_.apply(Event{.kind = Event::Kind::pool_snapshot, .snapshot = *pool_});
    }
    Call call = next_call(id, status, bytes);
    call.start = std::exchange(outer_start_, std::nullopt).value_or(call.start);
    call.flags = flags;
    if (place_.context != 0) call.memory = {total_, free_, free_};
    probe_ = {.call = call.info().name, .status = status, .in_pool = call.is(Call::in_pool)};
    return apply(call).with(probe_);
}

Scene& Scene::fails_vaguely() { return fails(CallId::cudnnCreate, cudnn9_status::internal_error); }

Scene& Scene::is_refused(uint64_t bytes) { return fails(CallId::cuMemAlloc_v2, cuda_status::out_of_memory, bytes); }

Scene& Scene::cannot_load(const std::string& library, const std::string& error) {
    const std::string absent = library + ": cannot open shared object file: No such file or directory";
    const uint32_t depth = state_.ledger.open_creates.empty() ? 0 : 1;
    with(fact::Load{library, error.empty() ? absent : error, depth});
    probe_ = {.library = library};
    return with(probe_);
}

Scene& Scene::doubts(fact::Probe probe) {
    probe.call = "cudnnCreate";
    probe.status = 0;
    return calls(CallId::cudnnCreate).with(probe);
}

Scene& Scene::dies_inside(CallId id) {
    Call call = next_call(id, 0, 0);
    call.flags = Call::started;
    state_.process.header.ending = format::Ending::signalled;
    state_.process.header.ending_code = 6;
    return apply(call);
}

Scene& Scene::exits(int status) {
    state_.process.header.ending = format::Ending::exited;
    state_.process.header.ending_code = status;
    return *this;
}

Scene& Scene::with_variable(const std::string& name, const std::string& value) {
    fact::Environment environment = state_.process.environment;
    environment.variables.emplace_back(name, value);
    return with(environment);
}

Scene& Scene::with_nvml() {
    const bool has_context = place_.context != 0;
    with(fact::Nvml{.gpus = 1, .total = total_, .free = free_, .no_context = !has_context});
    if (has_context) with(fact::Holder{.pid = own_pid, .bytes = total_ - free_ - others_, .self = true});
    for (const fact::Holder& holder : neighbours_) with(holder);
    return *this;
}

Scene& Scene::while_exiting() {
    probe_.exiting = true;
    return with(probe_);
}

void check(const std::vector<Row>& rows) {
    for (const Row& row : rows) {
        std::string causes;
        std::string printed;
        for (const Verdict& verdict : unrecovered(diagnose(row.scene.state()))) {
            if (!causes.empty()) causes += " + ";
            causes += verdict.cause + (verdict.likely ? " (likely)" : "");
            for (const std::string& line : lines_of(verdict)) printed += line + "\n";
        }
        INFO(row.title << ":\n" << printed);
        CHECK(causes == row.cause);
        for (const std::string& words : row.words) {
            INFO(words);
            const bool forbidden = words.starts_with('!');
            CHECK(contains(printed, words.substr(forbidden ? 1 : 0)) != forbidden);
        }
    }
}

}  // namespace cuguard::test
