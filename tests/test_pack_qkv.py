"""Queries, keys and values come from one MatMul."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.checks import assert_same_generation, assert_same_outputs, assert_settled
from support.cli import GQA, TRANSPOSED, rewrite
from support.decoder import Decoder, tiny
from support.tensors import assert_holds

pytestmark = pytest.mark.usefixtures("short_context")

# Each of two layers has QKV, an output projection and two in its MLP; then comes the head.
PACKED = 2 * 4 + 1


def matmuls(result):
    return sum(result.ops[op] for op in ("MatMul", "FusedMatMul", "MatMulNBits", "Gemm"))


VARIANTS = {
    **{
        f"{w}-bias-{b}": Decoder(weights=w, biased=b)
        for w in ("folded", "checkpoint")
        for b in ("", "qkv", "qv")
    },
    **{
        f"norm-{n}": Decoder(qk_norm=n, biased="qkv")
        for n in ("whole", "before-transpose", "after-transpose", "after-rope")
    },
    **{
        form: Decoder(qkv=form, biased="qkv")
        for form in ("split", "sliced-qkv", "sliced-qvk", "sliced-vkq")
    },
    "per-head": Decoder(qkv="per-head", kv_heads=4, biased="qkv"),
    "per-head-checkpoint": Decoder(qkv="per-head", kv_heads=4, weights="checkpoint"),
    "per-head-int4": Decoder(qkv="per-head", kv_heads=4, weights="int4-zero-points"),
    **{
        w: Decoder(weights=w, hidden=48, biased="qkv")
        for w in ("int4", "int4-zero-points", "int4-flat-zero-points")
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_one_matmul(name):
    result = rewrite(VARIANTS[name].build())
    assert (result.ops[GQA], matmuls(result)) == (2, PACKED), result.stdout
    assert_same_generation(result)
    assert_settled(result)


@pytest.mark.parametrize(
    "name", ["folded-bias-qv", "norm-whole", "sliced-vkq", "per-head", "per-head-checkpoint"]
)
def test_one_transposed_matmul(name):
    result = rewrite(replace(VARIANTS[name], dtype=np.float16).build(), *TRANSPOSED)
    assert (result.ops["FusedMatMul"], matmuls(result)) == (PACKED, PACKED), result.stdout
    assert_same_generation(result)


def test_packs_for_a_group_query_attention_that_is_already_there():
    unpacked = rewrite(tiny(), "--skip", "pack-qkv", output="unpacked.onnx")
    assert all(node.input[1] for node in unpacked.nodes(GQA))
    result = rewrite(unpacked.path)
    assert matmuls(result) == matmuls(unpacked) - 4
    assert_same_generation(result)


@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_packed_weight_is_the_three_in_order_and_in_their_type(dtype):
    model = onnx.load(tiny())
    for value in (*model.graph.input[3:], *model.graph.output):
        value.type.tensor_type.elem_type = dtype
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            array = numpy_helper.to_array(tensor).astype(
                onnx.helper.tensor_dtype_to_np_dtype(dtype)
            )
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    result = rewrite(model, *TRANSPOSED)
    names = [f"model.layers.0.self_attn.{part}_proj.weight" for part in "qkv"]
    packed = result.initializer(result.nodes("FusedMatMul")[0].input[1])
    assert_holds(packed, np.vstack([weights[name] for name in names]))
    assert not set(names) & {tensor.name for tensor in result.model.graph.initializer}


def test_overridable_weight_is_not_packed():
    model = onnx.load(tiny())
    name = "model.layers.0.self_attn.k_proj.weight"
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, 10, [32, 64]))
    result = rewrite(model)
    assert any(name in node.input for node in result.model.graph.node)
    assert "the keys do not come straight from a MatMul" in result.reason("pack-qkv")
    assert_same_generation(result)


def test_projections_that_are_to_be_quantized_differently_are_not_packed():
    result = rewrite(tiny(), "--quantize", "int4", "--quantize-exclude", "*k_proj*")
    assert "treats the Q, K and V weights differently" in result.reason("pack-qkv")


def test_projection_that_is_also_an_output_keeps_its_value():
    class Exposed(Decoder):
        def project(self, x):
            q, k, v = super().project(x)
            return q, self.g.output(k, ["batch", "sequence", 32]), v

    result = rewrite(Exposed(layers=1).build())
    assert (result.ops[GQA], result.reason("pack-qkv")) == (1, "")
    feed = {f"past_key_values.0.{p}": np.zeros((1, 2, 0, 16), np.float32) for p in ("key", "value")}
    row = np.arange(5)[None]
    assert_same_outputs(
        result, feed | {"input_ids": row, "position_ids": row, "attention_mask": row * 0 + 1}
    )


def test_norms_move_inside_only_where_the_target_takes_them():
    model = Decoder(dtype=np.float16, qk_norm="before-transpose", layers=1).build()
    old = rewrite(model, "--ep", "cuda", output="old.onnx")
    assert len(old.nodes(GQA)[0].input) < 15
    assert_same_generation(old)

    new = rewrite(model, "--ep", "cuda", "--ort-version", "1.30")
    gains = [numpy_helper.to_array(t) for t in model.graph.initializer if t.dims == [16]]
    for name, gain in zip(new.nodes(GQA)[0].input[14:], gains, strict=True):
        assert_holds(new.initializer(name), gain)
    assert new.attributes(GQA, "qk_norm_epsilon") == [np.float32(np.float16(1e-5))]
    assert "1.30 or later" in new.stdout
