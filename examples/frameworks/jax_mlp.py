"""Runs examples/mlp.json in JAX, as its export says. Usage: jax_mlp.py SHARDINGS.json"""

import sys

import jax
import numpy as np
import shardplan.jax

shardings = shardplan.jax.shardings(sys.argv[1])  # A path, the export as a dict, or a Plan.


def model(parameters: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    up = jax.lax.with_sharding_constraint(parameters["up"], shardings.compute["up"])
    return jax.nn.gelu(x @ up, approximate=False) @ parameters["down"]


forward = jax.jit(
    model, in_shardings=(shardings.parameters, shardings.inputs["x"]), out_shardings=shardings.outputs["y"]
)

weights = {"up": np.ones((256, 1024), np.float32), "down": np.ones((1024, 256), np.float32)}
y = forward(weights, np.ones((8192, 256), np.float32))
print(y.sharding.spec, y[0, 0])
