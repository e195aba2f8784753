"""Trains a small network with PyTorch, reproducibly, and reports its weights and step time.

graph             replay each step from a CUDA graph
loader            take the batches from forked workers, through pinned memory
shared            have another process change the batch in place first, through CUDA IPC
profiled          first run a step under torch.profiler, which must see its kernels
"""

import sys

import measure
import torch


def halve(queue):
    tensor = queue.get()
    tensor.mul_(0.5)
    torch.cuda.synchronize()


def share(tensor):
    expected = tensor * 0.5
    torch.cuda.synchronize()
    context = torch.multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    queue.put(tensor)
    peer = context.Process(target=halve, args=(queue,))
    peer.start()
    peer.join()
    if peer.exitcode != 0 or not torch.equal(tensor, expected):
        sys.exit("Error: the other process did not change the tensor")


def captured(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay


def profile(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        step()
        torch.cuda.synchronize()
    if not any(event.device_type == torch.autograd.DeviceType.CUDA for event in profiler.events()):
        sys.exit("Error: the profiler saw no kernel")


def outside_pool():
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def main():
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    data = torch.randn(128, 3, 32, 32)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 30 * 30, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    weights = list(model.parameters())
    batch = data[:32].cuda()
    before = outside_pool()

    def step():
        gradients = torch.autograd.grad((model(batch) - 1).square().mean(), weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients):
                weight.sub_(gradient, alpha=1e-4)

    if "shared" in sys.argv:
        share(batch)
    if "profiled" in sys.argv:
        profile(step)
    run = captured(step) if "graph" in sys.argv else step
    if "loader" in sys.argv:
        options = {"batch_size": 32, "num_workers": 2, "pin_memory": True, "multiprocessing_context": "fork"}
        for loaded in torch.utils.data.DataLoader(data, **options):
            batch.copy_(loaded)
            run()
    step_us = measure.median_time(lambda: (run(), torch.cuda.synchronize()))
    arrays = [weight.detach().cpu().numpy() for weight in weights]
    # What handles and lazily loaded kernels took is what --reserve has to cover.
    measure.report(torch, arrays, step_us, first_use_bytes=outside_pool() - before)


if __name__ == "__main__":
    main()
