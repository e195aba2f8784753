"""Fills the cache, attaches an out-of-memory observer, and reports what the first matmul made it see."""

import torch

small = torch.ones(8, 8, device="cuda")
blocks = []
while torch.cuda.mem_get_info()[0] > 60 << 20:
    blocks.append(torch.empty(40 << 20, dtype=torch.uint8, device="cuda"))
blocks.clear()

observed = []
torch._C._cuda_attach_out_of_memory_observer(lambda *event: observed.append(event))
small @ small
print(observed, torch.cuda.memory_stats()["num_ooms"])
# The allocator still works.
blocks = [torch.empty(400 << 20, dtype=torch.uint8, device="cuda") for _ in range(10)]
