"""Says in a graph what ONNX cannot, in ways that other readers ignore. See src/frontend/onnx_marks.h."""

from typing import Any, Literal

import onnx_ir as ir
import torch

_DOMAIN = "shardplan.marks"


def mark(op: Literal["StopGradient", "Trainable"], tensor: torch.Tensor, refusal: str = "") -> torch.Tensor:
    """While tracing, a copy of the tensor that passes through one of shardplan's own ops."""
    if tensor.is_complex():
        return torch.view_as_complex(mark(op, torch.view_as_real(tensor), refusal))
    attributes: dict[str, Any] = {"refusal": refusal} if refusal else {}
    return torch.onnx.ops.symbolic(
        f"{_DOMAIN}::{op}", [tensor], attributes, dtype=tensor.dtype, shape=tensor.shape, version=1
    )


def hide_marks(model: ir.Model) -> None:
    """Makes each an Identity. That must wait for the exporter's optimizer, which would remove them."""
    for node in model.graph.all_nodes():
        if node.domain == _DOMAIN:
            lines = [f"shardplan:{node.op_type}", *(each.as_string() for each in node.attributes.values())]
            node.attributes.clear()
            node.domain, node.op_type, node.version, node.doc_string = "", "Identity", None, "\n".join(lines)
    model.opset_imports.pop(_DOMAIN, None)


def add_note(model: ir.Model, kind: Literal["assumes", "frozen"], text: str) -> None:
    """An assumption for a plan to list, or the name of a parameter that it must not train."""
    model.metadata_props[f"shardplan:{kind}:{len(model.metadata_props)}"] = text
