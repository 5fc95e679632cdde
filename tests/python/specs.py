"""Small graphs as dicts."""


def node(op, inputs, output, **attrs):
    return {"op": op, "inputs": inputs.split(), "outputs": [output], "attrs": attrs}


def one_op(op, shape, dtype="float32", **attrs):
    inputs = {"x": {"shape": list(shape), "dtype": dtype}}
    return {"inputs": inputs, "nodes": [node(op, "x", "y", **attrs)], "outputs": ["y"]}


def mlp(layers=2, batch=8, width=16):
    """From x through the weights w0, w1... to y."""
    names = ["x", *(f"h{layer}" for layer in range(layers - 1)), "y"]
    nodes = []
    for layer in range(layers):
        nodes.append(node("MatMul", f"{names[layer]} w{layer}", f"product{layer}"))
        nodes.append(node("Tanh", f"product{layer}", names[layer + 1]))
    return {
        "inputs": {"x": {"shape": [batch, width]}},
        "parameters": {f"w{layer}": {"shape": [width, width]} for layer in range(layers)},
        "nodes": nodes,
        "outputs": ["y"],
    }
