"""Prints a vLLM-style start-up check and how many tensors fit, then recovers from running out and carries on.

--give-up         afterwards exit 1, for reasons of its own
"""

import sys

import torch

free, total = torch.cuda.mem_get_info()
print(free, total, free >= 0.9 * total)

tensors = []
try:
    while True:
        tensors.append(torch.empty(20 << 20, dtype=torch.uint8, device="cuda"))
except torch.cuda.OutOfMemoryError:
    print(len(tensors))
tensors.clear()
torch.cuda.empty_cache()
torch.nn.Conv2d(3, 8, 3).cuda()(torch.ones(1, 3, 8, 8, device="cuda"))
sys.exit("--give-up" in sys.argv)
