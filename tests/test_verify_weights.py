"""`verify` holds each weight against its source, in every form that weights are stored in."""

import numpy as np
import onnx
import pytest
from support.cli import rewrite, save
from support.decoder import Decoder, tiny
from support.graph import Graph
from support.verification import statuses, verification

pytestmark = pytest.mark.usefixtures("short_context")

CUDA_F16 = "--ep cuda --ort-version 1.30 --dtype f16"
SPLIT_K = "--ep cpu --features split-k"


def linear(weight: np.ndarray) -> onnx.ModelProto:
    g = Graph()
    y = g.MatMul(g.input("x", ["n", len(weight)]), weight.astype(np.float32), out="y")
    g.output(y, ["n", weight.shape[1]])
    return g.model()


def edited(model: onnx.ModelProto, tensor: onnx.TensorProto, change) -> onnx.ModelProto:
    copy = onnx.load_from_string(model.SerializeToString())
    own = next(t for t in copy.graph.initializer if t.name == tensor.name)
    own.raw_data = change(bytearray(own.raw_data))
    return copy


@pytest.mark.parametrize(
    "options",
    [
        "--quantize int4 --block-size 16",
        "--quantize int8 --block-size 256",
        "--quantize int4 --block-size 64",  # a tied table with an odd number of blocks
        "--quantize int4 --block-size 64 --ep qnn",
        "--quantize int4 --dtype f16",
        "--quantize mxfp8 --ep cpu",
        "--quantize nvfp4 --ep onnx-standard",
        f"--quantize mxfp4 {CUDA_F16}",
        f"--quantize mxfp8 {CUDA_F16}",
        *(f"--quantize {name} {SPLIT_K}" for name in ("int3", "int6", "nvfp4", "mxfp4", "mxfp8")),
        f"--quantize int5 --block-size 128 --dtype f16 {SPLIT_K}",
    ],
)
def test_each_format_is_decoded(options):
    result = rewrite(tiny("--dtype", "float32"), *options.split())
    report = verification(result.source, result.path)
    weights = report["weights"]
    assert weights["found"] == weights["matrices"] > 14 and 1e-3 < weights["error"] < 0.25
    assert report["trials"][0]["tolerance"] <= 5e-3 and set(statuses(report)) == {"same"}

    stored = [t for t in result.model.graph.initializer if t.data_type not in (1, 7, 10)]
    codes = max(stored, key=lambda t: len(t.raw_data))
    spoilt = edited(result.model, codes, lambda b: bytes(255 - x for x in b[:8]) + b[8:])
    assert verification(result.source, spoilt, status=1)["weights"]["faults"]


@pytest.mark.parametrize(
    "decoder",
    [
        Decoder(qkv="per-head", kv_heads=4),
        Decoder(qkv="sliced-vqk", weights="transposed"),
        Decoder(dtype=np.float16),
    ],
)
def test_rows_are_followed_into_a_packed_weight(decoder):
    result = rewrite(decoder.build(), "--quantize", "int4")
    weights = verification(result.source, result.path)["weights"]
    assert weights["found"] == weights["matrices"]


def test_a_fault_names_the_weight_by_role_and_layer():
    result = rewrite(Decoder().build(), "--quantize", "int4")
    down = result.nodes("MatMulNBits")[-2]
    zeroed = edited(result.model, result.initializer(down.input[2]), lambda b: bytes(len(b)))
    (fault,) = verification(result.source, zeroed, status=1)["weights"]["faults"]
    assert fault["name"].startswith("layer 1 MLP down projection")
    assert verification(result.source, zeroed, "--weight-tolerance", "inf", status=1)["weights"][
        "ok"
    ]


@pytest.mark.parametrize("options", [(), ("--dtype", "f16")])
def test_an_embedding_that_no_token_reaches_is_checked(options):
    g = Graph()
    g.output(g.Gather(g.weight(5000, 16), g.input("ids", [1, 2], np.int64), out="y"), [1, 2, 16])
    result = rewrite(g.model(), *options)
    (table,) = result.model.graph.initializer
    for change in (
        lambda b: bytes(b[:-8]) + bytes(8),
        lambda b: bytes(b[64:128] + b[:64] + b[128:]),
    ):
        report = verification(result.source, edited(result.model, table, change), status=1)
        assert set(statuses(report)) == {"same"} and len(report["weights"]["faults"]) == 1


def unusual_weights() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((128, 48))
    return {
        "ternary": 0.3 * rng.integers(-1, 2, normal.shape),
        "constant": np.full(normal.shape, 0.7),
        "zero rows": normal * (np.arange(48) % 3 > 0),
        "equal rows": np.repeat(normal[:, :4], 12, 1),
        "nearly equal rows": normal[:, :1] + 0.02 * normal,
        "outliers": normal * np.where(np.arange(128) % 64 == 50, 300, 1)[:, None],
        "tiny": 1e-7 * normal,
        "positive": 5 + normal,
    }


@pytest.mark.parametrize("name", unusual_weights())
def test_unusual_weights_raise_no_false_alarm(name):
    source = save(linear(unusual_weights()[name]))
    for format in ("int3 --block-size 128", "int4", "int8", "mxfp4", "nvfp4"):
        result = rewrite(source, "--quantize", *format.split(), *SPLIT_K.split())
        assert verification(source, result.path)["weights"]["found"] == 1


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_int8_with_a_scale_for_each_tensor_or_channel(axis):
    weight = np.random.default_rng(0).standard_normal((64, 32))
    scales = np.abs(weight).max(None if axis is None else 1 - axis, keepdims=True) / 127

    def quantized(gain):
        g, codes = Graph(), np.round(weight / scales).astype(np.int8)
        stored = (gain * scales).astype(np.float32).squeeze()
        values = g.DequantizeLinear(codes, stored, axis=axis or 0)
        g.output(g.MatMul(g.input("x", ["n", 64]), values, out="y"), ["n", 32])
        return g.model()

    assert verification(linear(weight), quantized(1))["trials"][0]["tolerance"] == 1e-4
    assert verification(linear(weight), quantized(1.02), status=1)["weights"]["faults"]


def test_symmetric_int4_that_rounds_to_the_nearest_code():
    weight = np.random.default_rng(0).standard_normal((48, 2, 32))
    extremes = np.take_along_axis(weight, np.abs(weight).argmax(2, keepdims=True), 2)
    codes = np.clip(np.round(weight / (extremes / -8)) + 8, 0, 15).astype(np.uint8)
    g, sizes = Graph(), {"K": 64, "N": 48, "bits": 4, "block_size": 32}
    operands = codes[..., ::2] | codes[..., 1::2] << 4, (extremes.ravel() / -8).astype(np.float32)
    y = g.MatMulNBits(g.input("x", ["n", 64]), *operands, domain="com.microsoft", out="y", **sizes)
    g.output(y, ["n", 48])
    assert verification(linear(weight.reshape(48, 64).T), g.model())["weights"]["error"] > 0.05


def test_the_quantized_model_may_come_first():
    result = rewrite(Decoder().build(), "--quantize", "int4")
    assert verification(result.path, result.source)["trials"][0]["tolerance"] == 1e-4


def test_a_weight_that_shows_only_after_folding_is_found():
    g = Graph()
    g.output(g.MatMul(g.input("x", ["n", 32]), g.Mul(g.weight(32, 16), 3.0), out="y"), ["n", 16])
    result = rewrite(g.model(), "--quantize", "int4")
    assert result.ops["MatMulNBits"] == 1
    assert verification(result.source, result.path)["weights"]["found"] == 1


def test_a_factor_that_is_folded_into_a_float_weight_is_no_fault():
    weight = np.random.default_rng(0).standard_normal((16, 16))
    g = Graph()
    product = g.MatMul(g.input("x", ["n", 16]), weight.astype(np.float32))
    g.output(g.Mul(product, 3.0, out="y"), ["n", 16])
    assert verification(g.model(), linear(3 * weight))["weights"]["found"] == 0


def test_wider_bounds_admit_a_coarser_quantizer():
    weight = np.random.default_rng(0).standard_normal((64, 32))
    noisy = weight + 0.12 * np.random.default_rng(1).standard_normal(weight.shape)
    result = rewrite(linear(noisy), "--quantize", "int4")
    assert not verification(linear(weight), result.path, status=1)["weights"]["ok"]
    verification(linear(weight), result.path, "--weight-tolerance", 3)


def test_an_expert_that_no_token_picks_is_checked():
    def experts(stack):
        g = Graph()
        x, first = g.input("x", [1, 8]), g.Gather(stack.astype(np.float32), np.array(0))
        g.output(g.MatMul(x, first, out="y"), [1, 8])
        return g.model()

    stack = np.random.default_rng(0).standard_normal((4, 8, 8))
    report = verification(experts(stack), experts(stack * [[[1]], [[1]], [[0]], [[1]]]), status=1)
    assert "8 of 32 rows" in report["weights"]["faults"][0]["reason"]


@pytest.mark.parametrize("block", [32, 64, 128])
def test_weights_on_a_lattice_are_no_false_alarm(block):
    """The quantizer clips their extremes further than usual, to meet the other values exactly."""
    g = Graph()
    weight = np.round(1.5 * np.random.default_rng(0).standard_normal((256, 256), np.float32))
    g.output(g.MatMul(g.input("x", ["n", 256]), g.constant(weight)), ["n", 256])
    result = rewrite(g.model(), "--quantize", "int4", "--block-size", block)
    verification(result.source, result.path)
