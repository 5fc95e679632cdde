"""Trains examples/mlp.json in PyTorch, as its export says. Under torchrun: dtensor_mlp.py PLACEMENTS.json"""

import sys

import shardplan.dtensor
import torch


class Mlp(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Parameter(torch.randn(256, 1024) / 16)
        self.down = torch.nn.Parameter(torch.randn(1024, 256) / 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(x @ self.up) @ self.down


torch.distributed.init_process_group()
torch.manual_seed(0)
model, x = Mlp(), torch.randn(64, 256)
expected = model(x)

shardplan.dtensor.apply(model, sys.argv[1])  # A path, the export as a dict, or a Plan.
optimizer = torch.optim.AdamW(model.parameters())
y = model(x).full_tensor()
y.square().mean().backward()
optimizer.step()

torch.testing.assert_close(y, expected)
if torch.distributed.get_rank() == 0:
    print(model.up.placements, model.up.to_local().shape)
torch.distributed.destroy_process_group()
