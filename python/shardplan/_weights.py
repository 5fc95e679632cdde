"""Turns the inputs of a traced graph that stand for a module's state into initializers."""

import math
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from numpy.typing import NDArray
from onnx_ir.tensor_adapters import from_torch_dtype
from torch._subclasses.fake_tensor import is_fake

from shardplan._marks import add_note
from shardplan._tracing import Tensors, state_of

# The importer makes a constant of an initializer with this doc string, and so never trains it.
BUFFER_MARK = "shardplan:buffer"
# Never written, so weights that an earlier export left in the same folder cannot be taken for these.
NO_FILE = "weights-were-not-exported"
# A larger table is stored like a weight, since an ONNX file holds at most 2 GiB.
LARGEST_INLINE_BYTES = 64 << 20


def has_values(tensor: torch.Tensor) -> bool:
    return not tensor.is_meta and not is_fake(tensor)


def array_of(tensor: torch.Tensor) -> NDArray[Any]:
    """Shares the tensor's memory if that is contiguous and on the CPU."""
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    stored = real.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return stored.view(from_torch_dtype(real.dtype).numpy()).reshape(real.shape)


def _external(value: ir.Value, file: str, offset: int) -> ir.ExternalTensor:
    assert value.dtype is not None and value.shape is not None and value.name is not None
    length = math.prod(value.shape.numpy()) * value.dtype.bitwidth // 8
    return ir.ExternalTensor(file, offset, length, value.dtype, shape=value.shape, name=value.name)


def bind_state(model: ir.Model, module: torch.nn.Module) -> Tensors:
    """Returns the tensors whose values the graph leaves out: all but the tables that no checkpoint holds."""
    graph, state = model.graph, state_of(module)
    parameters, saved = dict(module.named_parameters()), module.state_dict(keep_vars=True)
    left_out: Tensors = {}
    for value in list(graph.inputs):
        name = str(value.name)
        if name not in state:
            continue
        # An unused parameter still takes memory. The importer keeps it as long as it is an input too.
        if value.uses() or name not in parameters:
            graph.inputs.remove(value)
        if not value.uses() and name not in parameters:
            continue
        tensor = state[name]
        if name not in saved and has_values(tensor) and tensor.nbytes <= LARGEST_INLINE_BYTES:
            value.const_value = ir.Tensor(array_of(tensor))
        else:
            value.const_value = _external(value, NO_FILE, 0)
            left_out[name] = tensor
        graph.register_initializer(value)
    for name, value in graph.initializers.items():
        if name not in parameters and value.const_value is not None:
            if isinstance(value.const_value, ir.TensorProtoTensor):  # Whose doc string cannot be set.
                value.const_value = ir.Tensor(value.const_value.numpy(), name=name)
            value.const_value.doc_string = BUFFER_MARK
    for name, parameter in parameters.items():
        if not parameter.requires_grad:
            add_note(model, "frozen", name)
    return left_out


def write_weights(model: ir.Model, weights: Tensors, path: Path) -> None:
    """Writes one tensor at a time, and makes the graph refer to them."""
    with path.open("wb") as file:
        for name, tensor in weights.items():
            value = model.graph.initializers[name]
            assert value.const_value is not None
            stored = _external(value, path.name, file.tell())
            stored.doc_string = value.const_value.doc_string
            value.const_value = stored
            file.write(array_of(tensor).reshape(-1).view("uint8").data)


def serialize(model: ir.Model) -> bytes:
    return bytes(ir.to_proto(model).SerializeToString())
