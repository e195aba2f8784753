"""Runs out of memory inside PyTorch's pool, in the way that is named. A comment marks the line that holds most."""

import contextlib
import functools
import sys

import torch

MiB = 1 << 20
take = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1024, 1024)

    def forward(self, x):
        return x + torch.nn.functional.gelu(self.layer(x) * 2)  # kept_graph deep_forward


def network(blocks=1):
    return torch.nn.Sequential(*[Block() for _ in range(blocks)]).cuda()  # many_weights


def rows(count):
    return torch.empty(count, 1024, device="cuda")


def kept_outputs():
    model, batch, outputs = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()).cuda(), rows(8192), []
    with torch.no_grad():
        while True:
            outputs.append(model(batch))  # kept_outputs


def kept_now_and_then():
    model, outputs = torch.nn.Linear(1024, 1024).cuda(), []
    for step in range(10**6):
        output = model(rows(16384))  # kept_now_and_then
        output.mean().backward()
        if step % 5 == 0:
            outputs.append(output.detach())


def kept_graph():
    model, total = network(3), 0
    while True:
        total += model(rows(2048)).mean()


def kept_models():
    models = []
    while True:
        models.append(torch.nn.Linear(16384, 8192, device="cuda"))  # kept_models
        with torch.no_grad():
            models[-1](torch.empty(8, 16384, device="cuda"))


def concatenated():
    everything = take(0)
    while True:
        everything = torch.cat([everything, take(64 * MiB)])  # concatenated


def deep_forward():
    network(64)(rows(16384))


def batch_after_a_small_leak():
    model, losses = network(8), []
    for count in [64] * 100 + [262144]:
        losses.append(model(rows(count)).mean(0).detach())


def many_weights():
    network(400)


def growing_batches():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)).cuda()
    for count in range(4096, 10**7, 4096):
        output = model(rows(count))  # growing_batches
        output.mean().backward()


def fragmented():
    large = [take(128 * MiB) for _ in range(42)]
    del large
    small = [take(64 * MiB) for _ in range(84)][::2]  # fragmented
    return small, take(1024 * MiB)


def capped():
    torch.cuda.set_per_process_memory_fraction(0.25)
    return [take(256 * MiB) for _ in range(8)]  # capped


def survived():
    try:
        return [take(512 * MiB) for _ in range(99)]
    except torch.cuda.OutOfMemoryError:
        pass
    for _ in range(20):
        take(256 * MiB)
    raise KeyError("something else")


def observed():
    """The user's own means of looking into the pool."""
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *event: seen.append(event))
    torch.cuda.memory._record_memory_history(stacks="python")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        take(3 * MiB)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            take(1 << 40)
    actions = [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]
    events = sorted((event.name(), event.nbytes()) for event in profiler.profiler.kineto_results.events())
    print(len(seen), actions, events)


take(1)
globals()[sys.argv[1]]()
