// Perfetto's own format: calls as slices, memory as counters, and interventions, refusals and tensors as instants. The
// field numbers are those of its perfetto_trace.proto.
#include <set>

#include "tools/dump/printer.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard {
namespace {

// clang-format off
namespace packet { enum { timestamp = 8, sequence = 10, event = 11, interned = 12, flags = 13, track = 60 }; }
namespace track { enum { uuid = 1, name = 2, process = 3, thread = 4, parent = 5, counter = 8 }; }
namespace owner { enum { pid = 1, tid = 2, process_name = 6 }; }
namespace event { enum { annotation = 4, type = 9, name_id = 10, track = 11, name = 23, value = 30 }; }
namespace annotation { enum { name_id = 1, size = 3, integer = 4, text = 6, pointer = 7 }; }
namespace interned { enum { event_name = 2, annotation_name = 3, id = 1, name = 2 }; }
// clang-format on
enum EventType : uint8_t { slice_begin = 1, slice_end, instant, counter };
constexpr int trace_packet = 1;
constexpr int counter_unit = 3;
constexpr int unit_bytes = 3;
constexpr int state_cleared = 1;
constexpr int needs_state = 2;

/// Appends protocol buffer fields.
class Encoder {
public:
    void number(int field, uint64_t value) {
        put(field << 3);
        put(value);
    }
    void text(int field, std::string_view value) {
        put(field << 3 | 2);
        put(value.size());
        bytes.append(value);
    }
    /// `fill` appends the fields of the inner message.
    void message(int field, auto fill) {
        put(field << 3 | 2);
        const size_t at = bytes.size();
        bytes += '\0';
        fill();
        const size_t length = bytes.size() - at - 1;
        if (length < 0x80) {
            bytes[at] = static_cast<char>(length);
        } else {
            Encoder prefix;
            prefix.put(length);
            bytes.replace(at, 1, prefix.bytes);
        }
    }

    std::string bytes;

private:
    void put(uint64_t value) {
        for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
        bytes += static_cast<char>(value);
    }
};

class Perfetto final : public Printer {
    struct Counter {
        uint64_t track = 0;
        uint64_t value = 0;
    };
    /// It is put together only when the counter gets its track.
    struct CounterName {
        std::string_view pattern;
        int device = 0;
        std::string_view framework{};
    };
    struct Counters {
        Counter allocated, hidden, free;
    };

    struct Pool {
        Counter allocated, reserved;
        uint64_t tensors_track = 0;
    };

    void call(const Call& call, const State& state) override {
        if (call.is(Call::in_pool)) return refusal(call, state);
        const CallInfo& row = call.info();
        const bool returned = !call.is(Call::started);
        const uint64_t thread = thread_track(call.place.thread, state);
        const uint64_t name = intern(interned::event_name, row.name);
        // A name must be defined in a packet of its own, before this one is begun.
        std::array<uint64_t, max_fields> keys{};
        for (size_t i = 0; i < row.fields().size(); ++i)
            keys[i] = intern(interned::annotation_name, row.columns[i].name);
        const uint64_t status_key = intern(interned::annotation_name, "status");
        const uint64_t origin_key = intern(interned::annotation_name, "origin");

        write_event(slice_begin, thread, call.start, state, [&] {
            out_.number(event::name_id, name);
            for (size_t i = 0; i < row.fields().size(); ++i) {
                if (!row.columns[i].output || (returned && call.status == 0))
                    annotate(keys[i], row.columns[i].encoding, call.values[i]);
            }
            if (call.status != 0 || !returned)
                annotate(status_key, returned ? status_name(row.api, call.status) : "never returned");
            if (call.stack != 0) annotate(origin_key, origins_.of(call.stack, state));
        });
        if (returned) write_event(slice_end, thread, call.end, state, [] {});
        if (call.depth == 0) count(call, state);
    }

    void refusal(const Call& call, const State& state) {
        const uint64_t thread = thread_track(call.place.thread, state);
        const uint64_t bytes_key = intern(interned::annotation_name, "bytes");
        const uint64_t status_key = intern(interned::annotation_name, "status");
        const uint64_t origin_key = intern(interned::annotation_name, "origin");
        write_event(instant, thread, call.end, state, [&] {
            out_.text(event::name, call.name());
            annotate(bytes_key, Encoding::size, call.bytes());
            annotate(status_key, "no room");
            if (call.stack != 0) annotate(origin_key, origins_.of(call.stack, state));
        });
    }

    void tensor(const TensorEvent& tensor, const State& state) override {
        Pool& pool = pools_[tensor.change.pool];
        const std::string_view framework = name_of(tensor.kind);
        if (pool.tensors_track == 0) {
            const uint64_t parent = process_track(state);
            pool.tensors_track = write_track([&] {
                out_.number(track::parent, parent);
                out_.text(track::name, fmt::format("GPU {} {} tensors", tensor.device, framework));
            });
        }
        const uint64_t name = intern(interned::event_name, tensor.is_free() ? "tensor free" : "tensor allocation");
        const uint64_t pointer_key = intern(interned::annotation_name, "pointer");
        const uint64_t bytes_key = intern(interned::annotation_name, "bytes");
        const uint64_t origin_key = intern(interned::annotation_name, "origin");
        write_event(instant, pool.tensors_track, tensor.time, state, [&] {
            out_.number(event::name_id, name);
            annotate(pointer_key, Encoding::pointer, tensor.change.address);
            annotate(bytes_key, Encoding::size, tensor.bytes());
            if (tensor.change.stack != 0) annotate(origin_key, origins_.of(tensor.change.stack, state));
        });
        if (tensor.allocated)
            set(pool.allocated, *tensor.allocated, tensor.time, state,
                {"GPU {} {} allocated", tensor.device, framework});
    }

    void sample(Ticks time, const PoolSample& sample, const State& state) override {
        Pool& pool = pools_[sample.id];
        const std::string_view framework = name_of(sample.kind);
        set(pool.allocated, sample.allocated, time, state, {"GPU {} {} allocated", sample.device, framework});
        set(pool.reserved, sample.reserved, time, state, {"GPU {} {} reserved", sample.device, framework});
    }

    /// The board has each pool's exact peak, which may lie between samples, and its end.
    void count_board(const State& state) {
        for (const PoolSummary& pool : state.pools()) {
            const Ticks end = std::max(state.last_time, pool.peak_time);
            PoolSample point{pool.id, pool.kind, pool.device, pool.peak_allocated, pool.reserved_at_peak};
            if (state.process.about.tensors != "all") count_anew(pool.peak_time, point, state);
            point.allocated = pool.allocated;
            point.reserved = pool.reserved;
            count_anew(end, point, state);
        }
    }

    /// For a point that is out of order, and so cannot be left out for being equal to the last.
    void count_anew(Ticks time, const PoolSample& point, const State& state) {
        Pool& pool = pools_[point.id];
        pool.allocated.value = pool.reserved.value = UINT64_MAX;
        sample(time, point, state);
    }

    void note(const Note& note, const State& state) override {
        if (note.topic == fact::ContextEnded::topic) count_ledger(note.time, state);
        const auto intervention = from_note<fact::Intervention>(note);
        if (!intervention) return;
        write_event(instant, thread_track(note.thread, state), note.time, state,
                    [&] { out_.text(event::name, "cuguard " + printable(intervention->text)); });
    }

    void end_process(const Trace& trace) override {
        count_ledger(trace.state.last_time, trace.state);
        count_board(trace.state);
        process_ = 0;
        pools_.clear();
        threads_.clear();
        gpus_.clear();
        pinned_ = {};
        origins_.clear();
    }

    void count(const Call& call, const State& state) {
        count_ledger(call.end, state);
        const bool answered = call.memory.total == 0 && call.status == 0 && call.info().has(Role::free);
        const uint64_t free = answered ? call[Role::free] : call.memory.free_after;
        if (free != Memory::unknown && static_cast<size_t>(call.device()) < gpus_.size())
            set(gpus_[call.device()].free, free, call.end, state, {"GPU {} free, when last read", call.device()}, true);
    }

    void count_ledger(Ticks time, const State& state) {
        gpus_.resize(state.ledger.gpus.size());
        for (int device = 0; const Gpu& gpu : state.ledger.gpus) {
            set(gpus_[device].allocated, gpu.live_bytes, time, state, {"GPU {} allocated", device});
            set(gpus_[device].hidden, gpu.hidden_handle_bytes, time, state,
                {"GPU {} handles, beyond allocations", device});
            ++device;
        }
        set(pinned_, state.ledger.host_bytes, time, state, {"Pinned host memory"});
    }

    /// A counter gets its track when it first leaves 0, or at once if `always`.
    void set(Counter& target, uint64_t value, Ticks time, const State& state, const CounterName& name,
             bool always = false) {
        if (std::exchange(target.value, value) == value && !always) return;
        if (target.track == 0) {
            const uint64_t parent = process_track(state);
            target.track = write_track([&] {
                out_.number(track::parent, parent);
                out_.text(track::name, fmt::format(fmt::runtime(name.pattern), name.device, name.framework));
                out_.message(track::counter, [&] { out_.number(counter_unit, unit_bytes); });
            });
        }
        write_event(counter, target.track, time, state, [&] { out_.number(event::value, value); });
    }

    uint64_t process_track(const State& state) {
        if (process_ != 0) return process_;
        const Process& process = state.process;
        std::string name = program_of(process);
        if (process.about.rank) name += ", rank " + std::to_string(*process.about.rank);
        if (process.simulated()) name += " (simulated card)";
        pid_ = unique(process.header.pid);
        return process_ = write_track([&] {
                   out_.message(track::process, [&] {
                       out_.number(owner::pid, pid_);
                       out_.text(owner::process_name, name);
                   });
               });
    }

    uint64_t thread_track(uint32_t thread, const State& state) {
        if (const auto known = threads_.find(thread); known != threads_.end()) return known->second;
        process_track(state);
        return threads_[thread] = write_track([&] {
                   out_.message(track::thread, [&] {
                       out_.number(owner::pid, pid_);
                       out_.number(owner::tid, thread == state.process.header.pid ? pid_ : unique(thread));
                   });
               });
    }

    /// Hosts and containers repeat ids, and Perfetto would take two processes for one. Repeats get ids that Linux
    /// lacks.
    uint32_t unique(uint32_t id) { return pids_.insert(id).second ? id : ++spare_id_; }

    uint64_t intern(int table, const char* name) {
        const auto [entry, added] = names_.try_emplace(reinterpret_cast<uintptr_t>(name), names_.size() + 1);
        const uint64_t id = entry->second;
        if (!added) return id;
        write([&] {
            out_.number(packet::flags, needs_state);
            out_.message(packet::interned, [&] {
                out_.message(table, [&] {
                    out_.number(interned::id, id);
                    out_.text(interned::name, name);
                });
            });
        });
        return id;
    }

    void annotate(uint64_t key, Encoding encoding, uint64_t value) {
        out_.message(event::annotation, [&] {
            out_.number(annotation::name_id, key);
            if (encoding == Encoding::integer) return out_.number(annotation::integer, static_cast<int32_t>(value));
            out_.number(encoding == Encoding::pointer ? annotation::pointer : annotation::size, value);
        });
    }

    void annotate(uint64_t key, std::string_view text) {
        out_.message(event::annotation, [&] {
            out_.number(annotation::name_id, key);
            out_.text(annotation::text, text);
        });
    }

    uint64_t write_track(auto fill) {
        write([&] {
            out_.message(packet::track, [&] {
                out_.number(track::uuid, ++tracks_);
                fill();
            });
        });
        return tracks_;
    }

    void write_event(EventType type, uint64_t on, Ticks time, const State& state, auto fill) {
        write([&] {
            out_.number(packet::timestamp, state.process.header.start_unix_ns + state.process.duration(time).count());
            if (type == slice_begin || type == instant) out_.number(packet::flags, needs_state);
            out_.message(packet::event, [&] {
                out_.number(event::type, type);
                out_.number(event::track, on);
                fill();
            });
        });
    }

    void write(auto fill) {
        const bool first = out_.bytes.empty();
        out_.bytes.clear();
        out_.message(trace_packet, [&] {
            if (first) out_.number(packet::flags, state_cleared);
            out_.number(packet::sequence, 1);
            fill();
        });
        append(out_.bytes);
    }

    Encoder out_;
    uint64_t tracks_ = 0;
    tsl::robin_map<uint64_t, uint64_t, Scatter> names_;  ///< by their place in the call table
    std::set<uint32_t> pids_;
    uint32_t spare_id_ = 10'000'000;

    // Of the current process.
    uint64_t process_ = 0;
    uint32_t pid_ = 0;
    std::map<uint32_t, uint64_t> threads_;
    std::vector<Counters> gpus_;
    std::map<uint32_t, Pool> pools_;
    Counter pinned_;
    Origins origins_{[](const std::string& text) { return text; }};
};

}  // namespace

std::unique_ptr<Printer> perfetto_printer() { return std::make_unique<Perfetto>(); }

}  // namespace cuguard
