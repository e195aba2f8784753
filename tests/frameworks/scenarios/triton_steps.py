"""Compiles and runs a Triton kernel, and reports its result and step time."""

import measure
import torch
import triton
import triton.language as tl


@triton.jit
def square(source, target, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets)
    tl.store(target + offsets, values * values)


torch.manual_seed(0)
source = torch.randn(64 * 1024).cuda()
target = torch.empty_like(source)
step_us = measure.median_time(lambda: (square[(64,)](source, target, BLOCK=1024), torch.cuda.synchronize()))
measure.report(triton, [target.cpu().numpy()], step_us)
