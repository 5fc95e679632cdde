"""Rewrites the calls in an exported program that PyTorch's ONNX exporter would stumble over."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

# Views that the exporter has for real numbers only. Any second argument is a dimension.
REAL_VIEWS = (aten.detach.default, aten.select.int, aten.unsqueeze.default)
CLAMPS = (aten.clamp.default, aten.clamp_.default, aten.clip.default, aten.clip_.default)


def _append(node: fx.Node, op: Callable[..., Any], **kwargs: Any) -> fx.Node:
    """The new node takes over the users of `node`."""
    with node.graph.inserting_after(node):
        after = node.graph.call_function(op, (), kwargs)
    node.replace_all_uses_with(after, propagate_meta=True)
    after.args = (node,)
    return after


def _keep_contiguous(attention: fx.Node) -> None:
    """With a mask that needs a gradient, only some of the exporter's passes give a contiguous result.

    One pass would then make a view of it that the next cannot.
    """
    if attention.meta["val"].is_contiguous():
        _append(attention, aten.clone.default, memory_format=torch.contiguous_format)


def _view_as_pairs(view: fx.Node) -> None:
    source, *rest = view.args
    if rest and isinstance(rest[0], int) and rest[0] < 0:
        rest[0] -= 1
    _append(view, aten.view_as_complex.default)
    with view.graph.inserting_before(view):
        pairs = view.graph.call_function(aten.view_as_real.default, (source,))
    view.args = (pairs, *rest)


def _angle_as_atan2(angle: fx.Node) -> None:
    """The exporter's own `angle` would bypass our translation of `atan2`."""
    call = angle.graph.call_function
    with angle.graph.inserting_before(angle):
        pairs = call(aten.view_as_real.default, angle.args)
        angle.args = tuple(call(aten.select.int, (pairs, -1, part)) for part in (1, 0))
    angle.target = aten.atan2.default


def _match_bounds(clamp: fx.Node) -> None:
    """The exporter fails on an int bound beside a float one."""
    if clamp.meta["val"].is_floating_point():
        clamp.args = tuple(float(each) if type(each) is int else each for each in clamp.args)


def mend(program: torch.export.ExportedProgram) -> None:
    for part in program.graph_module.modules():
        for node in list(part.graph.nodes):
            if node.target is aten.scaled_dot_product_attention.default:
                _keep_contiguous(node)
            elif node.target in REAL_VIEWS and node.meta["val"].is_complex():
                _view_as_pairs(node)
            elif node.target is aten.angle.default and node.args[0].meta["val"].is_complex():
                _angle_as_atan2(node)
            elif node.target in CLAMPS:
                _match_bounds(node)
        part.recompile()
