"""Keeps a sequence within the table of positions that a model such as GPT-2 has."""

import re
from collections.abc import Mapping

import onnx_ir as ir
import transformers as hf

from shardplan._tracing import TraceError

# The dimensions that add up to the positions of each input.
SPANS = {"input_ids": ("past", "sequence"), "decoder_input_ids": ("decoder_sequence",)}
TABLE_NAME = re.compile(r"pos|wpe")

Place = tuple[ir.Value, int]  # An input, and an axis of it.


def declared_length(model: hf.PreTrainedModel) -> int:
    """Not above 0 if the config sets no limit."""
    length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return length if isinstance(length, int) else 0


def position_limit(model: hf.PreTrainedModel) -> int | None:
    """None if positions are computed, as rotary ones are. Such a model runs past its declared length."""
    length = declared_length(model)
    for name, part in model.named_modules():
        for own_name, table in [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]:
            is_table = table.ndim == 2 and TABLE_NAME.search(f"{name}.{own_name}")
            # OPT has two spare rows. Some tables of sines grow on demand.
            if is_table and 0 < length <= len(table) <= length + 2 and not hasattr(part, "make_weights"):
                padding = getattr(part, "padding_idx", None)  # RoBERTa counts from there.
                return length if padding is None else min(length, len(table) - int(padding) - 1)
    return None


def require_within(limit: int, fixed: Mapping[str, int]) -> None:
    for span in SPANS.values():
        dims = [dim for dim in span if dim in fixed]
        if (total := sum(fixed[dim] for dim in dims)) > limit:
            raise TraceError(f"{' + '.join(dims)} is {total}, but the model has only {limit} positions")


def _guard(graph: ir.Graph, ids: ir.Value, limit: int, lengths: list[int | Place]) -> None:
    """Makes the shape of the ids depend on a look-up of their last position."""
    uses, first = ids.uses(), graph[0]

    def add(op: str, *inputs: ir.Value, name: str | None = None, **attributes: int | list[int]) -> ir.Value:
        result = ir.Value(name=f"{ids.name}.guard{len(graph)}")
        graph.insert_before(first, ir.node(op, inputs, attributes, outputs=[result], name=name))
        return result

    last = add("Constant", value_ints=[sum(each for each in lengths if isinstance(each, int)) - 1])
    for value, axis in (each for each in lengths if not isinstance(each, int)):
        last = add("Add", last, add("Shape", value, start=axis, end=axis + 1))
    zeros = add("Expand", add("Constant", value_int=0), add("Constant", value_ints=[limit]))
    shape = add("Add", add("Shape", ids), add("Gather", zeros, last, name="last position"))
    guarded = add("Reshape", ids, shape, name=f"the model has only {limit} positions for {ids.name}")
    for user, index in uses:
        user.replace_input_with(index, guarded)


def guard_open_dims(graph: ir.Graph, limit: int, fixed: Mapping[str, int]) -> None:
    """The importer works shapes out, so it refuses sizes beyond the limit, and plans no look-up for it."""
    places = {str(dim): (value, axis) for value in graph.inputs for axis, dim in enumerate(value.shape or ())}
    for ids in graph.inputs:
        span = SPANS.get(str(ids.name), ())
        if places.keys() & span:
            _guard(graph, ids, limit, [places.get(dim) or fixed.get(dim, 0) for dim in span])
