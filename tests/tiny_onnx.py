"""ONNX files small enough to compute by hand."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 16


def seeded_weights(seed=0):
    return np.random.default_rng(seed).normal(0, 0.03, (3 * SIDE * SIDE, 2)).astype(np.float32)


def linear_model(shape=("n", 3, SIDE, SIDE), outputs=("logits",), seed=0, **saving):
    """Its `logits` are the flattened input times `seeded_weights`."""
    nodes = [
        helper.make_node("Flatten", ["image"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["chances"]),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(seeded_weights(seed), "weights")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "model.onnx", **saving)
    return Path("model.onnx").absolute()
