"""Makes PyTorch's checkpoints right for a shard that has several parts, as of fused Q, K and V.

PyTorch takes every shard for one block of its tensor. State-dict hooks could not make up for that: one loader
writes straight to the parameters, and optimizer state is made later. Other tensors are left to PyTorch.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from torch.distributed import _state_dict_utils
from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageWriter
from torch.distributed.checkpoint.planner import SavePlan
from torch.distributed.checkpoint.planner_helpers import _create_chunk_list, _create_write_items
from torch.distributed.checkpoint.utils import find_tensor_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor._utils import compute_local_shape_and_chunks

from shardplan import Error
from shardplan._dtensor_moves import has_parts


def _in_blocks(tensor: DTensor) -> Any:
    """The local shard as a `CheckpointableTensor`, which says where each of its blocks belongs."""
    tensor._raise_if_contains_partial_placements()
    _, *columns = compute_local_shape_and_chunks(tensor.shape, tensor.device_mesh, tensor.placements)
    filled = [all(size) for size in columns[-1]]
    local: Any = tensor.to_local().detach()
    local.global_shape = tuple(tensor.shape)
    local.global_offsets, local.local_offsets, local.local_sizes = (
        tuple(itertools.compress(column, filled)) for column in columns
    )
    return local


def _answer_in_blocks(method: str, answer: Callable[..., Any]) -> None:
    theirs = getattr(DTensor, method)

    @functools.wraps(theirs)
    def ours(tensor: DTensor, *args: Any) -> Any:
        if has_parts(tensor.placements, tensor.device_mesh):
            return answer(_in_blocks(tensor), *args)
        return theirs(tensor, *args)

    setattr(DTensor, method, ours)


def _cut_whole_tensors(
    theirs: Callable[..., None], state: dict[str, Any], keys: list[str], *rest: Any
) -> None:
    """After a broadcast, the state has pairs of a DTensor and its whole value."""
    for key in keys:
        match state.get(key):
            case (DTensor(device_mesh=mesh, placements=placements), value) if has_parts(placements, mesh):
                state[key] = distribute_tensor(value, mesh, placements, src_data_rank=None)
    theirs(state, keys, *rest)


def _refuse_blocks(
    writer: HuggingFaceStorageWriter, plan: SavePlan, theirs: Callable[..., SavePlan]
) -> SavePlan:
    """That writer would keep only the last block of each shard."""
    for one, other in itertools.pairwise(item.index.fqn for item in plan.items):
        if one == other:
            raise Error(
                f"a safetensors file cannot hold the several parts of a shard of '{one}'; use the default "
                "writer, or save what get_model_state_dict gives with full_state_dict=True"
            )
    return theirs(writer, plan)


@functools.cache
def mend_checkpoints() -> None:
    _answer_in_blocks("__create_write_items__", lambda local, name, _: _create_write_items(name, local))
    _answer_in_blocks("__create_chunk_list__", _create_chunk_list)
    _answer_in_blocks("__get_tensor_shard__", find_tensor_shard)
    writer: Any = HuggingFaceStorageWriter
    writer.prepare_local_plan = functools.partialmethod(_refuse_blocks, theirs=writer.prepare_local_plan)
    _state_dict_utils._distribute_tensors = functools.partial(
        _cut_whole_tensors, _state_dict_utils._distribute_tensors
    )
