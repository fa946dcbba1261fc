"""The operators of librewrite_ops.so on the CPU, against fp64 in numpy."""

import ctypes
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import matmul_models
from support.cli import BINARY, LIBRARY
from support.panels import FORMATS, TYPES, Layout, router_terms

ROUNDING = {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}
SMALL = Layout("int4", "f32", 70, 100)


def runner(matmul, dtype):
    """numpy cannot hand over bf16, so that is cast from and to f32 inside the model."""
    model = matmul_models.model_of(matmul, dtype)
    if dtype == "bf16":
        graph, node = model.graph, model.graph.node[0]
        node.input[0], node.output[0] = "narrow", "result"
        graph.node.insert(0, helper.make_node("Cast", ["x"], ["narrow"], to=TensorProto.BFLOAT16))
        graph.node.append(helper.make_node("Cast", ["result"], ["y0"], to=TensorProto.FLOAT))
        for port in (*graph.input, *graph.output):
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    session = matmul_models.open_session(model, LIBRARY)
    return lambda x: session.run(None, {"x": x.astype("f") if dtype == "bf16" else x})[0]


def check_matmul(layout, rows):
    rng, dtype = np.random.default_rng(layout.k), TYPES[layout.dtype]
    panels = layout.random(rng)
    bias = [rng.standard_normal(layout.n).astype(dtype)] * (layout.k % 2)
    run, weight = (
        runner(matmul_models.ours(layout, panels, *bias), layout.dtype),
        layout.decode(panels),
    )
    for m in rows:
        x = rng.standard_normal((m, layout.k)).astype(dtype)
        y, exact = run(x), x.astype(float)
        expected = exact @ weight.T + sum(b.astype(float) for b in bias)
        # The result is rounded once, and each term passes through at most this many sums in f32.
        sums = 64 + -(-layout.k // 64) + 2
        allowed = ROUNDING[layout.dtype] * np.abs(expected)
        allowed += sums * ROUNDING["f32"] * (np.abs(exact) @ np.abs(weight.T))
        assert y.shape == expected.shape
        assert np.all(np.abs(y - expected) <= allowed + 2**-25)
        assert run(x).tobytes() == y.tobytes()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("k", "n"), [(1, 1), (33, 70), (128, 64), (1001, 130)])
def test_matmul_is_that_of_the_dequantized_weight(name, dtype, k, n):
    layout = Layout(name, dtype, n, k)
    check_matmul(layout, (0, 1, 2, 4, 5, 17, 64, 65, 257))


@pytest.mark.parametrize("block", [16, 64])
@pytest.mark.parametrize("name", ["int3", "int4", "int8"])
def test_other_blocks(name, block):
    check_matmul(Layout(name, "f16", 70, 201, block), (1, 6))


def int8_steps(x, block):
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % block))).reshape(len(x), -1, block)
    steps = np.abs(padded).max(-1, keepdims=True) / 127
    return np.broadcast_to(steps, padded.shape).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("block", [16, 32, 64])
@pytest.mark.parametrize("name", FORMATS[:5])
def test_activations_on_the_int8_grid_lose_nothing_and_others_half_a_step(name, block):
    rng, layout = np.random.default_rng(0), Layout(name, "f32", 70, 201, block)
    panels = layout.random(rng)
    matmul, weight = matmul_models.ours(layout, panels), layout.decode(panels)
    matmul[3]["accuracy_level"] = 4
    run = runner(matmul, "f32")
    for m in (1, 3, 70):
        x = rng.standard_normal((m, layout.k), "f") * np.float32(10.0 ** rng.integers(-20, 20))
        steps = int8_steps(x, block)
        on_grid = np.round(x / steps) * steps
        noise = 1e-5 * (np.abs(x) @ np.abs(weight.T))
        assert np.all(np.abs(run(on_grid) - on_grid @ weight.T) <= noise)
        assert np.all(np.abs(run(x) - x @ weight.T) <= steps / 2 @ np.abs(weight.T) + noise)
        assert run(x).tobytes() == run(x).tobytes()
    odd = np.zeros((3, layout.k), "f")
    odd[1, 5], odd[2, 200] = np.nan, np.inf
    zeros, nan, infinite = run(odd)
    assert not zeros.any() and np.isnan(nan).all() and not np.isfinite(infinite).any()


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("name", ["int4", "int5", "nvfp4", "mxfp8"])
@pytest.mark.parametrize("spread", [1, 100])
def test_fused_matmul_is_its_formula(name, dtype, spread):
    """The larger spread takes SiLU to both of its ends."""
    rng, layout, m = np.random.default_rng(0), Layout(name, dtype, 70, 201), 67
    panels, gate_panels = layout.random(rng), layout.random(rng)
    x, bias, gain, residual = (
        rng.standard_normal(shape).astype(TYPES[dtype])
        for shape in ((m, layout.k), layout.n, layout.k, (m, layout.n))
    )
    gain *= spread**0.5 if dtype == "f16" else spread
    domain, _, operands, attributes = matmul_models.ours(
        layout, panels, bias, gain, gate_panels, residual
    )
    attributes |= {"epsilon": 0.5, "gate_factor": layout.factor}
    y = runner((domain, "FusedQuantizedMatMul", operands, attributes), dtype)(x)
    exact = x.astype(float)
    normed = exact / np.sqrt(np.mean(exact**2, 1, keepdims=True) + 0.5) * gain
    gate = normed @ layout.decode(gate_panels).T
    expected = (normed @ layout.decode(panels).T + bias) * gate * (1 + np.tanh(gate / 2)) / 2
    expected += residual
    allowed = ROUNDING[dtype] * np.abs(expected) + 2e-6 * np.abs(expected).max()
    assert np.all(np.abs(y - expected) <= allowed)


def test_leading_axes_are_kept():
    rng = np.random.default_rng(0)
    run = runner(matmul_models.ours(SMALL, SMALL.random(rng)), "f32")
    x = rng.standard_normal((2, 3, SMALL.k), "f")
    assert np.array_equal(run(x), run(x.reshape(6, -1)).reshape(2, 3, SMALL.n))
    assert np.array_equal(run(x[0, 0]), run(x[0, :1])[0])


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("k", "n"), [(6144, 128), (3072, 256), (1000, 17), (2880, 384), (77, 9)])
@pytest.mark.sampled(one_in=3)
def test_router_has_the_accuracy_of_f32(k, n, dtype):
    rng = np.random.default_rng(k)
    weight, bias = rng.standard_normal((n, k), "f") / 50, [rng.standard_normal(n, "f")] * (n % 2)
    run = runner(matmul_models.router(router_terms(weight), k, *bias), dtype)
    for m in (1, 32, 33, 96, 257, *((1000, 2047, 2048) if n < 200 else ())):
        x = rng.standard_normal((m, k), "f").astype(TYPES[dtype])
        y, expected = run(x), x.astype(float) @ weight.T.astype(float) + sum(bias)
        assert y.dtype == np.float32
        assert np.linalg.norm(y - expected) <= 3e-7 * np.linalg.norm(expected)
        ranked = np.sort(expected)
        is_clear = ranked[:, -4] - ranked[:, -5] > 1e-6
        chosen, right = (np.sort(np.argsort(scores)[:, -4:]) for scores in (y, expected))
        assert is_clear.mean() > 0.9
        assert np.array_equal(chosen[is_clear], right[is_clear])
        assert m > 257 or run(x).tobytes() == y.tobytes()


def complaint(matmul, dtype="f32", width=SMALL.k):
    with pytest.raises(Exception, match="ONNXRuntimeError") as caught:
        runner(matmul, dtype)(np.ones((2, width), TYPES[dtype]))
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layout": 2}, "has layout version 2, but this library reads only version 1"),
        ({"layout": None}, "'layout' must be an integer"),
        ({"K": 0}, "'K' must be an integer"),
        ({"K": 100.0}, "'K' must be an integer"),
        ({"K": 99}, "last axis of X must have K = 99"),
        ({"N": 1 << 40}, "'N' must be an integer"),
        ({"N": 129}, "weight must have the shape [3, 2, 2688]"),
        ({"format": "int7"}, "'format' must be int3"),
        ({"format": "int4" * 20}, "'format' must be int3"),
        ({"format": "int8"}, "weight must have the shape [2, 2, 4736]"),
        ({"format": "nvfp4"}, "nvfp4 does not come in blocks of 32"),
        ({"format": "nvfp4", "block_size": 16}, "needs the float attribute 'factor'"),
        ({"scale_type": None}, "'scale_type' must be 1, 10 or 16"),
        ({"scale_type": 11}, "'scale_type' must be 1, 10 or 16"),
        ({"scale_type": 10}, "weight must have the shape [2, 2, 2432]"),
        ({"block_size": 8}, "does not come in blocks of 8"),
        ({"block_size": 48}, "does not come in blocks of 48"),
        ({"block_size": 128}, "does not come in blocks of 128"),
    ],
)
def test_wrong_attributes_are_named(change, message):
    *head, attributes = matmul_models.ours(SMALL, SMALL.random(np.random.default_rng(0)))
    changed = {name: value for name, value in (attributes | change).items() if value is not None}
    assert message in complaint((*head, changed))


def test_wrong_operands_are_named():
    panels = SMALL.random(np.random.default_rng(0))
    assert "weight must have the shape" in complaint(matmul_models.ours(SMALL, panels.ravel()))
    assert "shape [70]" in complaint(matmul_models.ours(SMALL, panels, np.ones(69, "f")))
    assert "no kernel def matches" in complaint(matmul_models.ours(SMALL, panels, np.ones(70, "e")))
    assert "tensor(int8)" in complaint(matmul_models.ours(SMALL, panels.view(np.int8)))
    terms = router_terms(np.ones((9, 100), "f"))
    assert "[3, 9, 104]" in complaint(matmul_models.router(terms[:2], 100), "f16")
    assert "tensor(float)" in complaint(matmul_models.router(terms, 100), "f32")


def test_stored_layout_still_reads_the_same():
    """Models in users' hands hold layout 1. This one weight is spelt out byte by byte."""
    strip = np.zeros(512 + 128 + 32, np.uint8)
    # Output 5, input 43: lane 8 * 1 + 2, pair 11, second half. That is word 2, bits 28 to 31.
    strip[(2 * 32 + 10) * 4 + 3] = 0xB0
    strip[512 + (16 + 5) * 4 :][:4] = np.frombuffer(np.float32(0.5).tobytes(), np.uint8)
    strip[640 + 16 + 5] = 3
    panels = np.concatenate([0 * strip, strip, 0 * strip, 0 * strip])[None, None]
    weight = runner(matmul_models.ours(Layout("int4", "f32", 64, 64), panels), "f32")(
        np.eye(64, dtype="f")
    )
    expected = np.zeros((64, 64), "f")
    expected[32:, 21], expected[43, 21] = -1.5, 4
    assert np.array_equal(weight, expected)


def test_library_and_command_stand_alone():
    def needs(path):
        return subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout

    assert ctypes.CDLL(str(LIBRARY)).RegisterCustomOps
    for name in ("libcuda", "libonnxruntime", "librewrite_ops"):
        assert name not in needs(LIBRARY) + needs(BINARY)
