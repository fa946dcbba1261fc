"""Small ONNX models that multiply one input by several quantized weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from support.panels import TYPES, Array, Layout

MatMul = tuple[str, str, Sequence[Array], dict[str, Any]]  # domain, operator, weights, attributes


def ours(layout: Layout, panels: Array, *bias: Array) -> MatMul:
    attributes = {"layout": 1, "K": layout.k, "N": layout.n, "format": layout.format}
    attributes["block_size"] = layout.block
    if layout.is_affine:
        attributes["scale_type"] = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[layout.dtype]))
    elif layout.bits == 4:
        attributes["factor"] = float(layout.factor)
    return "rewrite", "QuantizedMatMul", [panels, *bias], attributes


def router(terms: Array, k: int, *bias: Array) -> MatMul:
    return "rewrite", "RouterMatMul", [terms, *bias], {"layout": 1, "K": k, "N": terms.shape[1]}


def theirs(layout: Layout, **attributes: int) -> MatMul:
    """The runtime's own operator for a format, with a random weight that repeats after 64 rows."""
    rng, k, blocks = np.random.default_rng(0), layout.k, layout.k // layout.block
    codes = rng.integers(0, 256, (64, k * layout.bits // 8), np.uint8)
    scales = rng.uniform(0.1, 0.4, (64, blocks)) / 2**layout.bits
    rest: list[Array] = []
    if layout.is_affine:
        zeros = rng.integers(0, 256, (64, blocks * layout.bits // 8), np.uint8)
        parts = [codes.reshape(64, blocks, -1), scales.astype(TYPES[layout.dtype]), zeros]
        name = "MatMulNBits"
        attributes |= {"K": k, "N": layout.n, "bits": layout.bits, "block_size": layout.block}
    elif layout.bits == 4:
        parts, rest = [codes, rng.integers(0, 40, (64, k // 16), np.uint8)], [np.ones((), "f")]
        name = "MatMulBlockQuantizedFp4Weight"
    else:
        parts = [(codes & 0xFE).view(ml_dtypes.float8_e4m3fn), scales.astype(np.float32)]
        name, attributes = "MatMulBlockQuantizedFp8Weight", {"block_size": 32}
    weights = [np.concatenate([part] * (layout.n // 64)) for part in parts]
    return "com.microsoft", name, weights + rest, attributes


def model_of(matmul: MatMul, dtype: str, copies: int = 1, nodes: int = 1) -> onnx.ModelProto:
    """From `x` to `y0`, `y1` and so on. The nodes take turns on the copies of the weights."""
    domain, name, weights, attributes = matmul
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[dtype]))
    imports = [helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)]
    model = helper.make_model(onnx.GraphProto(name="g"), opset_imports=imports, ir_version=10)
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("x", kind, None))
    for copy in range(copies):
        for i, weight in enumerate(weights):
            graph.initializer.append(numpy_helper.from_array(weight, f"w{copy}_{i}"))
    result = onnx.TensorProto.FLOAT if name == "RouterMatMul" else kind
    for node in range(nodes):
        inputs = ["x", *(f"w{node % copies}_{i}" for i in range(len(weights)))]
        graph.node.append(helper.make_node(name, inputs, [f"y{node}"], domain=domain, **attributes))
        graph.output.append(helper.make_tensor_value_info(f"y{node}", result, None))
    return model


def open_session(
    model: onnx.ModelProto, library: Path, device: str = "cpu", threads: int = 2
) -> ort.InferenceSession:
    """With the optimizer off, which would merge the nodes. On CUDA, runs are captured."""
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(library))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider = f"{device.upper()}ExecutionProvider"
    settings = {"enable_cuda_graph": "1"} if device == "cuda" else {}
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers=[(provider, settings)], enable_fallback=False
    )
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not load")
    return session


def has_cuda() -> bool:
    return "CUDAExecutionProvider" in ort.get_available_providers()
