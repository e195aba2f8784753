"""`dump --format perfetto`, read with Perfetto's published schema."""

import collections
import subprocess

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent
from reporting import ALLOCATING_LINE, ODD_NAMES, growing_job, many_ranks, script
from support import CUGUARD, MiB


class Export:
    """Follows tracks and interned names as a consumer must: each is defined once, before its first use."""

    def __init__(self, traces):
        data = subprocess.check_output([CUGUARD, "dump", "--format", "perfetto", traces])
        trace = Trace.FromString(data)
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == len(data)
        assert trace.packet[0].sequence_flags & trace.packet[0].SEQ_INCREMENTAL_STATE_CLEARED

        self.tracks, self.slices, self.instants = {}, [], []
        self.counters = collections.defaultdict(list)
        names, keys, events = {}, {}, []
        for packet in trace.packet:
            names.update((entry.iid, entry.name) for entry in packet.interned_data.event_names)
            keys.update((entry.iid, entry.name) for entry in packet.interned_data.debug_annotation_names)
            if packet.HasField("track_descriptor"):
                assert packet.track_descriptor.uuid not in self.tracks
                self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            if packet.HasField("track_event"):
                event = packet.track_event
                values = {keys[a.name_iid]: getattr(a, a.WhichOneof("value")) for a in event.debug_annotations}
                name = names[event.name_iid] if event.name_iid else event.name
                events.append((packet.timestamp, event, self.tracks[event.track_uuid], name, values))

        depths = collections.Counter()
        for _, event, track, name, values in sorted(events, key=lambda entry: entry[0]):
            if event.type == TrackEvent.TYPE_COUNTER:
                assert track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES
                self.counters[track.name].append(event.counter_value / MiB)
            elif event.type == TrackEvent.TYPE_INSTANT:
                self.instants.append(name)
            elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
                self.slices.append((name, depths[track.uuid], values))
                depths[track.uuid] += 1
            else:
                depths[track.uuid] -= 1
        assert not any(depths.values())

    @property
    def processes(self):
        return [track.process for track in self.tracks.values() if track.HasField("process")]


def test_calls_are_nested_slices_and_memory_is_counters(guard, tmp_path):
    job = guard.run(script(tmp_path), "--growth")
    export = Export(job.traces)
    assert [entry[:2] for entry in export.slices] == [(call["call"], call["depth"]) for call in job.calls]
    arguments = {name: values for name, _, values in export.slices}
    assert arguments["cudaMalloc"]["bytes"] == 5200 * MiB
    assert arguments["cudaMalloc"]["origin"] == f"train.py:{ALLOCATING_LINE}"
    assert arguments["cudnnCreate"]["status"] == "CUDNN_STATUS_INTERNAL_ERROR"
    assert export.counters == {"GPU 0 allocated": [5500, 0, 5200], "GPU 0 free, when last read": [400]}
    assert "cuguard set TF_FORCE_GPU_ALLOW_GROWTH=true" in export.instants


@pytest.mark.parametrize(("tensors", "allocations"), [("summary", 0), ("all", 22)])
def test_a_pool_has_counters_and_its_refusal_is_no_call(guard, tmp_path, tensors, allocations):
    job = guard.run(growing_job(tmp_path, "pytorch", 99, mib=512), f"--tensors {tensors}")
    export = Export(job.traces)
    (pool,) = job.process["pools"]
    assert max(export.counters["GPU 0 PyTorch allocated"]) * MiB == pool["peak_allocated_bytes"]
    assert max(export.counters["GPU 0 PyTorch reserved"]) * MiB == pool["peak_reserved_bytes"]
    assert (export.instants.count("pool allocation"), export.instants.count("tensor allocation")) == (1, allocations)
    assert len(export.slices) == job.process["calls"]


def test_a_name_that_is_not_utf_8_leaves_the_export_valid(guard, tmp_path):
    raw, shown = ODD_NAMES["not-utf-8"]
    (process,) = Export(guard.run(script(tmp_path, raw * 20)).traces).processes
    assert process.process_name == f"python {shown * 20} (simulated card)"


def test_ranks_stay_apart_even_with_equal_ids(guard):
    run = many_ranks(guard, 3, first=1000)
    (run / "twin.trace").write_bytes((run / "1000.trace").read_bytes())
    export = Export(run)
    assert len({process.pid for process in export.processes}) == 4
    assert len({track.thread.tid for track in export.tracks.values() if track.HasField("thread")}) == 4
