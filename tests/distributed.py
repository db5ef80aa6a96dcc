"""Run by torchrun: a compiled model under DDP and FSDP takes the steps that one eager process takes on all the data."""

import copy

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import braze


class Net(torch.nn.Sequential):
    def forward(self, x):  # torch.compile passes over PyTorch's own modules
        return super().forward(x) * 2


def train(model, forward, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimiser.zero_grad()
        forward(batch).square().mean().backward()
        optimiser.step()


def sharded(model):
    for module in (*model, model):
        fully_shard(module, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    return model


dist.init_process_group("gloo")
torch.manual_seed(0)
start = Net(*(Net(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.GELU()) for _ in range(2)))
data, eager = torch.randn(3, dist.get_world_size(), 8, 16), copy.deepcopy(start)
train(eager, eager, data)
for wrap in (DistributedDataParallel, sharded):
    torch._dynamo.reset()
    braze.reports(clear=True)
    model = copy.deepcopy(start)
    if wrap is sharded:  # FSDP's hooks stay outside the graph
        for layer in model:
            layer.compile(backend="braze")
    train(
        wrapped := wrap(model),
        wrapped if wrap is sharded else torch.compile(wrapped, backend="braze"),
        data[:, dist.get_rank()],
    )
    whole = [getattr(parameter, "full_tensor", parameter.detach)() for parameter in model.parameters()]
    torch.testing.assert_close(whole, list(eager.parameters()))
    assert any(report.kind == "backward" and report.regions for report in braze.reports())
    print("agrees", flush=True)
dist.barrier()  # or a thread of Gloo's may still hold a tensor when Python ends, and abort
dist.destroy_process_group()
