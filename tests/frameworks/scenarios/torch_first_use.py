"""Runs PyTorch's first matmul, convolution or backward pass.

--fill            first leave the card full of cached blocks
--empty-cache     then release them, PyTorch's own cure
"""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("step", choices=["matmul", "convolution", "backward"])
parser.add_argument("--fill", action="store_true")
parser.add_argument("--empty-cache", action="store_true")
args = parser.parse_args()


def fill_cache():
    blocks = []
    for size in (256 << 20, 20 << 20, 1 << 20):
        try:
            while torch.cuda.mem_get_info()[0] >= max(size, 4 << 20):
                blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.cuda.OutOfMemoryError:
            pass


images = torch.ones(8, 3, 32, 32, device="cuda")
weights = torch.ones(32, 32, device="cuda", requires_grad=True)
convolution = torch.nn.Conv2d(3, 8, 3).cuda()
if args.step == "backward":
    loss = (convolution(images @ weights)).sum()

if args.fill:
    fill_cache()
if args.empty_cache:
    torch.cuda.empty_cache()

if args.step == "matmul":
    images @ weights
elif args.step == "convolution":
    convolution(images)
else:
    loss.backward()
torch.cuda.synchronize()
print("trained")
