"""Prints the least CPU time, in ns, that one round of some work in PyTorch takes.

tensors           make and free one tensor, ten frames deep
recorded          the same, under PyTorch's own recorder
resnet            a training step of torchvision's ResNet-50
small             a training step of a model of many small operations

The second argument is for how many seconds to go on.
"""

import sys
import time

import torch


def tensors(depth=10):
    if depth > 0:
        return tensors(depth - 1)
    for _ in range(1000):
        torch.empty(256, device=device)
    return 1000


def training(model, batch):
    optimiser = torch.optim.SGD(model.to(device).parameters(), lr=0.1, momentum=0.9)

    def step():
        model(batch).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        return 1

    return step


def choose(work):
    if work == "resnet":
        import torchvision

        return training(torchvision.models.resnet50(), torch.empty(2, 3, 64, 64, device=device))
    if work == "small":
        layers = [
            layer for _ in range(50) for layer in (torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU())
        ]
        return training(torch.nn.Sequential(*layers), torch.empty(8, 64, device=device))
    if work == "recorded":
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    return tensors


device = torch.device("cuda")
work, least = choose(sys.argv[1]), float("inf")
work()
end = time.monotonic() + float(sys.argv[2])
while time.monotonic() < end:
    start = time.process_time_ns()
    rounds = work()
    least = min(least, (time.process_time_ns() - start) / rounds)
print(least)
