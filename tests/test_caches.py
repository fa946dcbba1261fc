"""static-cache and fp8-kv-cache."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from compare_decoders import DTYPES, PAST, PRESENT, empty_cache, open_model, relative_error
from onnx import TensorProto, numpy_helper
from support.checks import VERIFY, assert_settled
from support.cli import GQA, refuse, rewrite, save
from support.decoder import Decoder, causal, causal_and, tiny, window

pytestmark = pytest.mark.usefixtures("short_context")

SLOTS = 24
STATIC = ("--features", "static-cache", "--max-seq-len", SLOTS)
FP8 = ("--features", "fp8-kv-cache")
SCALE_FILE = ("--kv-cache-scale-file", "scales.json")
VARIANTS = {
    "plain": {},
    "opset-13": {"opset": 13},
    "attention-operator": {"opset": 23, "attention_operator": True},
    "window": {"rules": (window(4), causal)},
    "softcap-and-sinks": {"softcap": 5.0, "sinks": True},
    "no-positions": {"has_positions": False},
    "rope-outside": {"rotated": 8},
}


def caches(result):
    values = (*result.model.graph.input, *result.model.graph.output)
    return [v.type.tensor_type for v in values if v.name.startswith((PAST, PRESENT))]


def greedy(path, prompt, steps, wide_mask=False):
    """The logits that chose each token. A cache of fixed length is bound in place."""
    model, rows = open_model(path), []
    inputs = {i.name: i for i in model.get_inputs()}
    slots = inputs[f"{PAST}.0.key"].shape[2]
    is_static = isinstance(slots, int)
    cache = {
        name: ort.OrtValue.ortvalue_from_numpy(
            np.zeros(
                (*x.shape[:2], slots if is_static else 0, x.shape[3]), DTYPES[inputs[name].type]
            )
        )
        for name, x in empty_cache(model, len(prompt), {}).items()
    }
    ids, used = np.array(prompt), 0
    for _ in range(steps):
        positions = np.arange(used, used := used + ids.shape[1])
        mask = np.arange(slots if wide_mask else used) < used
        feed = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        binding = model.io_binding()
        for name in feed.keys() & inputs.keys():
            array = np.broadcast_to(feed[name], (len(ids), feed[name].shape[-1]))
            binding.bind_cpu_input(name, np.ascontiguousarray(array, np.int64))
        binding.bind_output("logits")
        for name, value in cache.items():
            binding.bind_ortvalue_input(name, value)
            if is_static:
                binding.bind_ortvalue_output(name.replace(PAST, PRESENT), value)
            else:
                binding.bind_output(name.replace(PAST, PRESENT))
        model.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        cache = cache if is_static else dict(zip(cache, presents, strict=True))
        rows.append(logits.numpy()[:, -1].copy())
        ids = rows[-1].argmax(-1)[:, None]
    return np.vstack(rows)


def assert_same_tokens(result, prompt=((5, 9, 2, 41, 7),), wide_mask=True):
    """Generates until the last slot is full."""
    steps = SLOTS - len(prompt[0]) + 1
    expected = greedy(result.source, prompt, steps)
    actual = greedy(result.path, prompt, steps, wide_mask)
    assert actual.argmax(-1).tolist() == expected.argmax(-1).tolist()
    assert relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("ep", ["cpu", "qnn", "onnx-standard"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_cache_bound_in_place_gives_the_same_tokens(variant, ep):
    result = rewrite(Decoder(**VARIANTS[variant]).build(), *STATIC, "--ep", ep)
    assert [cache.shape.dim[2].dim_value for cache in caches(result)] == [SLOTS] * 8
    assert result.ops[GQA] == (2 if ep == "cpu" else 0)
    scatters = result.ops["TensorScatter"], result.ops["ScatterElements"]
    has_tensor_scatter = ep == "onnx-standard" and VARIANTS[variant].get("opset", 18) >= 24
    lowered = (4, 0) if has_tensor_scatter else (0, 4)
    assert scatters == ((0, 0) if ep == "cpu" else lowered)
    if ep == "onnx-standard":
        onnx.checker.check_model(result.model, full_check=True)
    for wide_mask in (False, True):
        assert_same_tokens(result, wide_mask=wide_mask)
        assert_same_tokens(result, [[3]], wide_mask)
        assert_same_tokens(result, [[3, 4, 5], [60, 1, 33]], wide_mask)
    assert_settled(result)


@pytest.mark.parametrize("ep", ["cpu", "qnn", "onnx-standard"])
def test_rows_of_different_lengths_generate_as_they_do_alone(ep):
    result = rewrite(Decoder().build(), *STATIC, "--ep", ep)
    prompts, model = [[7, 8], [3, 4, 5, 6, 9]], open_model(result.path)
    expected = np.stack([greedy(result.source, [prompt], 4) for prompt in prompts], axis=1)
    names = [i.name for i in model.get_inputs() if i.name.startswith(PAST)]
    cache = [np.zeros((2, 2, SLOTS, 16), np.float32)] * 4
    ids, lengths = np.array([[7, 8, 0, 0, 0], prompts[1]]), np.array([[2], [5]])
    positions, last = np.tile(np.arange(5), (2, 1)), [1, 4]
    for step in expected:
        mask = (np.arange(SLOTS) < lengths).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        outputs = ["logits", *(name.replace(PAST, PRESENT) for name in names)]
        logits, *cache = model.run(outputs, feed | dict(zip(names, cache, strict=True)))
        assert relative_error(logits[[0, 1], last], step) < 1e-4
        ids, positions, lengths, last = step.argmax(-1)[:, None], lengths, lengths + 1, [0, 0]


@pytest.mark.parametrize("ep", ["qnn", "onnx-standard", "webgpu"])
def test_static_model_is_retargeted(ep):
    first = rewrite(Decoder().build(), *STATIC, output="static.onnx")
    result = rewrite(first.path, "--ep", ep)
    assert result.ops[GQA] == (2 if ep == "webgpu" else 0)
    result.source = first.source
    assert_same_tokens(result)


def test_length_comes_from_the_configuration():
    result = rewrite(Decoder().build(), "--features", "static-cache")
    assert {cache.shape.dim[2].dim_value for cache in caches(result)} == {256}


def test_length_is_cut_to_a_stored_rotary_table():
    result = rewrite(tiny(), "--features", "static-cache", "--max-seq-len", 5000)
    assert {cache.shape.dim[2].dim_value for cache in caches(result)} == {2048}
    assert "2048" in result.stdout


def test_other_length_is_not_silently_ignored():
    first = rewrite(Decoder().build(), *STATIC, output="static.onnx")
    result = rewrite(first.path, "--features", "static-cache", "--max-seq-len", 16)
    assert {cache.shape.dim[2].dim_value for cache in caches(result)} == {16}


def test_static_cache_implies_right_padding():
    result = rewrite(Decoder().build(), *STATIC, "--report", "report.json")
    assumptions = {
        item["id"] for item in json.loads(Path("report.json").read_text())["assumptions"]
    }
    assert {"right-padding", "static-cache"} <= assumptions
    assert not any(node.name.startswith("padding/") for node in result.model.graph.node)


def test_layer_that_cannot_fuse_is_refused():
    strided = causal_and(lambda d: d.g.Equal(d.g.Mod(d.distance, 2), 0))
    assert "static-cache" in refuse(save(Decoder(rules=(causal, strided)).build()), *STATIC)


def test_positions_taken_from_the_length_of_the_cache_are_refused():
    model = Decoder(has_positions=False, rotated=8).build()
    assert "past_key_values.0.key" in refuse(save(model), *STATIC)


def test_model_that_moves_padding_is_refused():
    assert "padding" in refuse(rewrite(Decoder().build()).path, *STATIC)


def test_model_fused_for_right_padding_is_taken():
    fused = rewrite(Decoder().build(), "--padding", "right", output="fused.onnx")
    result = rewrite(fused.path, *STATIC)
    assert [cache.shape.dim[2].dim_value for cache in caches(result)] == [SLOTS] * 8
    assert_same_tokens(result)


@pytest.mark.parametrize(
    "options",
    ["--ep cpu", "--ep qnn", "--ep onnx-standard", "--ep cuda --dtype f16", "--quantize int8"],
)
def test_verify_takes_a_static_cache(options):
    options = ("--features", "static-cache", "--max-seq-len", 64, *options.split())
    result = rewrite(tiny("--dtype", "float32"), *options, *VERIFY)
    assert {cache.shape.dim[2].dim_value for cache in caches(result)} == {64}


def stored_scales(result):
    return [
        [numpy_helper.to_array(result.initializer(n.input[i])).item() for n in result.nodes(GQA)]
        for i in (12, 13)
    ]


def scale_text(keys="0.5, 0.25", values="2, 3e0"):
    return f'{{\n"scales": {{\n"k_scales": [{keys}],\n"v_scales": [{values}]\n}}\n}}\n'


@pytest.mark.parametrize(
    "content",
    [scale_text(), "\ufeff" + scale_text(), scale_text().replace("\n", "\r\n")],
    ids=["plain", "bom", "crlf"],
)
def test_scales_reach_their_layers(content):
    Path("scales.json").write_bytes(content.encode())
    result = rewrite(tiny(), *FP8, *STATIC, *SCALE_FILE, "--strict")
    assert "cuda" in result.stdout and "1.30" in result.stdout
    assert stored_scales(result) == [[0.5, 0.25], [2, 3]]
    assert {cache.elem_type for cache in caches(result)} == {TensorProto.FLOAT8E4M3FN}
    assert result.attributes(GQA, "kv_cache_bit_width") == [8, 8]
    for name in ("k_quant_type", "v_quant_type"):
        assert result.attributes(GQA, name) == [b"PER_TENSOR"] * 2
    assert_settled(result)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("content", "line", "word"),
    [
        (scale_text(keys="1"), 3, "k_scales"),
        (scale_text(values="1, 2, 3"), 4, "v_scales"),
        (scale_text(values="1,\n0"), 5, "v_scales"),
        (scale_text(keys="-1, 1"), 3, "k_scales"),
        (scale_text(keys='"1", 1'), 3, "k_scales"),
        (scale_text(keys="1e39, 1"), 3, "k_scales"),
        (scale_text(values="1 2"), 4, "JSON"),
        (scale_text().replace("v_scales", "value_scales"), 2, "v_scales"),
        ("[1, 2]", 1, "scales"),
    ],
)
def test_bad_scale_file_is_refused_with_line_and_key(content, line, word, newline):
    Path("scales.json").write_bytes(content.replace("\n", newline).encode())
    complaint = refuse(tiny(), *FP8, *SCALE_FILE)
    assert f"scales.json:{line}:" in complaint and word in complaint


def test_scale_file_needs_to_exist_and_to_be_used():
    assert "scales.json" in refuse(tiny(), *FP8, *SCALE_FILE)
    Path("scales.json").write_text(scale_text())
    assert "fp8-kv-cache" in refuse(tiny(), *SCALE_FILE)


def test_without_scales_it_warns_and_uses_one():
    result = rewrite(tiny(), *FP8, *STATIC)
    assert stored_scales(result) == [[1, 1], [1, 1]]
    assert "--kv-cache-scale-file" in result.stderr
    assert "--strict: 1 warning" in refuse(result.source, *FP8, *STATIC, "--strict", status=1)


def test_growing_fp8_cache_warns():
    Path("scales.json").write_text(scale_text())
    assert "static-cache" in rewrite(tiny(), *FP8, *SCALE_FILE).stderr


@pytest.mark.parametrize("ep", ["cpu", "webgpu", "onnx-standard"])
def test_elsewhere_it_warns_and_is_ignored(ep):
    result = rewrite(tiny(), *FP8, "--ep", ep)
    assert "fp8-kv-cache" in result.stderr
    assert result.model == rewrite(result.source, "--ep", ep, output="plain/out.onnx").model


def test_both_features_with_a_conversion():
    result = rewrite(Decoder().build(), *FP8, *STATIC, "--dtype", "bf16")
    kinds = {(cache.elem_type, cache.shape.dim[2].dim_value) for cache in caches(result)}
    assert kinds == {(TensorProto.FLOAT8E4M3FN, SLOTS)}
    assert result.initializer(result.nodes(GQA)[0].input[12]).data_type == TensorProto.FLOAT
    assert_settled(result)


def test_fp8_cache_cannot_be_lowered():
    result = rewrite(tiny(), *FP8)
    assert result.nodes(GQA)[0].name in refuse(result.path, "--ep", "cpu")
