"""Trains a model as people do, with a warm-up, batches of varying shape and evaluations, and prints PyTorch's counters.

resnet            torchvision's ResNet-50
gpt2              transformers' GPT-2, with four layers
own               a few linear layers, for where neither is installed

mixed             with mixed precision
checkpointed      with activation checkpointing
private           with a part of each step in a private pool
ranks             in two processes, one on each GPU
killed            end by SIGKILL, so that nothing is freed
"""

import contextlib
import json
import os
import random
import signal
import sys

import torch
import torch.utils.checkpoint


def resnet():
    import torchvision

    return torchvision.models.resnet50(), lambda size: torch.empty(size, 3, 64, 64, device="cuda")


def gpt2():
    import transformers

    class Logits(transformers.GPT2LMHeadModel):
        def forward(self, tokens):
            return super().forward(tokens).logits

    model = Logits(transformers.GPT2Config(n_layer=4, use_cache=False, attn_implementation="eager"))
    return model, lambda size: torch.zeros(2, 8 * size, dtype=torch.long, device="cuda")


def own():
    layers = [layer for _ in range(6) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
    return torch.nn.Sequential(*layers), lambda size: torch.empty(256 * size, 1024, device="cuda")


def private_pool():
    """Something to call at each step."""
    if hasattr(torch.cuda, "use_mem_pool"):
        pool = torch.cuda.MemPool()

        def scratch():
            with torch.cuda.use_mem_pool(pool):
                return torch.empty(3 << 20, device="cuda")

        return scratch
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept = torch.empty(3 << 20, device="cuda") + torch.empty(3 << 20, device="cuda")
    return lambda: (graph.replay(), kept)


def train(rank):
    torch.cuda.set_device(rank)
    model, batch_of = globals()[sys.argv[1]]()
    model.cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    precision = (lambda: torch.autocast("cuda")) if "mixed" in sys.argv else contextlib.nullcontext
    extra = private_pool() if "private" in sys.argv else lambda: None

    def forward(batch):
        if "checkpointed" in sys.argv:
            return torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False)
        return model(batch)

    chance = random.Random(rank)
    for sizes in (range(2, 16), [chance.randrange(2, 16) for _ in range(6)]):
        for size in sizes:
            batch = batch_of(size)
            with precision():
                output = forward(batch)
            output.float().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
            extra()
        with torch.no_grad():
            results = [model(batch_of(4)) for _ in range(12)]
        del results
        torch.cuda.empty_cache()

    counters = {
        "allocated_bytes": torch.cuda.memory_allocated(),
        "reserved_bytes": torch.cuda.memory_reserved(),
        "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
        "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    }
    os.write(1, (json.dumps({"pid": os.getpid(), "device": rank, **counters}) + "\n").encode())
    if "killed" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    if "ranks" in sys.argv:
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    else:
        train(0)
