"""What others make of one step: ONNX Runtime, and NumPy for the ops beyond ONNX."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state
from random_graphs import CODES, FLOATS, INTEGERS, LIKE, feeds_of, model_of

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = OPTIONS.inter_op_num_threads = 1
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
OPTIONS.enable_cpu_mem_arena = OPTIONS.enable_mem_pattern = False
OPTIONS.log_severity_level = 4
REFUSALS = (
    state.Fail,
    state.InvalidArgument,
    state.InvalidGraph,
    state.RuntimeException,
    state.NotImplemented,
)
BFLOAT16 = FLOATS[3]
# For ops that have no kernel in the dtype drawn, in order. Its Python binding takes no bfloat16.
STAND_INS = [
    {BFLOAT16: np.float32},
    dict.fromkeys(FLOATS, np.float32) | dict.fromkeys(INTEGERS[:2] + INTEGERS[4:], np.int64),
    dict.fromkeys(FLOATS + INTEGERS, np.float32),
]
missing_kernels = set()


def stood_in(x, stand_ins):
    return replace(x, value=x.value.astype(stand_ins.get(x.dtype, x.dtype)))


def by_onnx_runtime(step, opset):
    """The outputs and whether a dtype had to stand in, or None if it refuses the step."""
    if step.op == "Einsum" and not all(x.value.size for x in step.inputs):
        return None  # It would crash.
    for stand_ins in STAND_INS:
        inputs = [
            x if x.role == "constant" and x.dtype == np.int64 else stood_in(x, stand_ins) for x in step.inputs
        ]
        kernel = step.op, opset, *(x.dtype for x in inputs), *(x.dtype for x in step.outputs)
        if kernel in missing_kernels:
            continue
        model = model_of(step.nodes, inputs, step.outputs, opset)
        for attribute in model.graph.node[0].attribute:
            if attribute.name in ("to", "dtype") and attribute.i == CODES[BFLOAT16]:
                attribute.i = CODES[FLOATS[0]]
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), OPTIONS, ["CPUExecutionProvider"]
            )
            outputs = session.run(None, feeds_of(inputs))
        except state.NotImplemented:
            missing_kernels.add(kernel)
        except (*REFUSALS, RuntimeError):
            continue
        else:
            return outputs, any(x.dtype in stand_ins for x in step.inputs + step.outputs)
    return None


def by_onnx_reference(step, opset, in_float64):
    """A third opinion, where ONNX Runtime disagrees."""
    from onnx.reference import ReferenceEvaluator

    inputs = [stood_in(x, dict.fromkeys(FLOATS, np.float64)) if in_float64 else x for x in step.inputs]
    try:
        return ReferenceEvaluator(model_of(step.nodes, inputs, step.outputs, opset)).run(
            None, feeds_of(inputs)
        )
    except Exception:  # noqa: BLE001 - it has no error of its own.
        return None


def by_shape_inference(step, opset):
    """Each output's shape, or None where it does not say."""
    model = onnx.shape_inference.infer_shapes(model_of(step.nodes, step.inputs, step.outputs, opset))
    types = [output.type.tensor_type for output in model.graph.output]
    shapes = [[dim.dim_value if dim.HasField("dim_value") else None for dim in t.shape.dim] for t in types]
    return [shape if shape and None not in shape else None for shape in shapes]


def by_numpy(step):
    assert step.op in LIKE
    settings = step.attributes
    axis = settings["axis"]
    if step.op == "Iota":
        return [np.indices(settings["shape"])[axis].astype(settings.get("dtype", "int64"))]
    x = step.inputs[0].value
    keys = x.astype(float) if x.dtype in FLOATS else x
    last = x.shape[axis] - 1
    if step.op == "Sort":
        order = np.argsort(keys, axis, kind="stable")
        if settings.get("descending"):
            order = np.flip(last - np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
        return [np.take_along_axis(x, order, axis), order.astype(settings.get("index_dtype", "int64"))]
    find = np.argmin if "Min" in step.op else np.argmax
    index = find(keys, axis, keepdims=True)
    if settings.get("select_last_index"):
        index = last - find(np.flip(keys, axis), axis, keepdims=True)
    found = [index, np.take_along_axis(x, index, axis)]
    return found if settings.get("keepdims") else [each.squeeze(axis) for each in found]
