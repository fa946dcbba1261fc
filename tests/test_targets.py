"""The capability table decides what is fused."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.checks import assert_same_generation
from support.cli import GQA, ROOT, refuse, rewrite, run
from support.decoder import Decoder, tiny, window

# The types that have GQA, and whether it takes packed QKV.
PROVIDERS = {
    "cpu": ("float32 float16", True),
    "cuda": ("float16", True),
    "dml": ("", False),  # only with a static cache
    "webgpu": ("float32 float16", True),
    "trt-rtx": ("float16", True),
    "mlx": ("float32 float16", False),
    "openvino": ("", False),
    "qnn": ("", False),
    "onnx-standard": ("", False),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("ep", PROVIDERS)
def test_each_provider_gets_only_what_it_has(ep, dtype):
    types, packs = PROVIDERS[ep]
    release = ("--ort-version", "1.28") if ep == "webgpu" else ()
    result = rewrite(Decoder(dtype=dtype).build(), "--ep", ep, "--max-seq-len", 64, *release)
    assert [not node.input[1] for node in result.nodes(GQA)] == [packs] * 2 * (dtype in types)
    assert all(result.attributes(GQA, "do_rotary", 0))
    if ep in ("trt-rtx", "openvino", "qnn"):
        assert not any(op.startswith("Skip") for op in result.ops)
    if ep in ("qnn", "onnx-standard"):
        assert {node.domain for node in result.model.graph.node} == {""}
        onnx.checker.check_model(result.model, full_check=True)
    assert_same_generation(result)


@pytest.mark.parametrize(
    "extra",
    [{"rules": (window(4),)}, {"softcap": 2.0}, {"sinks": True}],
    ids=["window", "softcap", "sinks"],
)
def test_setting_that_the_kernel_lacks_prevents_fusion(extra):
    options = ep_file("dml", {"capability": "gqa-growing-cache", "types": ["f16"]})
    assert rewrite(Decoder(dtype=np.float16).build(), *options).ops[GQA] == 2
    result = rewrite(Decoder(dtype=np.float16, **extra).build(), *options)
    assert result.ops[GQA] == 0
    assert "dml" in result.reason("gqa")


def ep_file(name, *rows, **fields):
    table = {"version": 1, "eps": [{"name": name, "rows": list(rows), **fields}]}
    Path("eps.json").write_text(json.dumps(table))
    return "--ep", name, "--ep-file", "eps.json"


def test_listed_table_is_a_valid_ep_file():
    cpu = json.loads(run("list", "eps", "--json").stdout)["eps"][0]
    source = tiny()
    copied = rewrite(source, *ep_file("copy", *cpu["rows"]), output="copied.onnx")
    assert copied.model == rewrite(source, "--ep", cpu["name"]).model


def test_ep_file_overrides_a_row():
    result = rewrite(tiny(), *ep_file("cpu", {"capability": "packed-qkv", "types": []}))
    assert [bool(node.input[1]) for node in result.nodes(GQA)] == [True, True]
    assert_same_generation(result)


@pytest.mark.parametrize(("version", "layers"), [("1.24", 0), ("1.26", 2), ("1.100", 2)])
def test_row_applies_from_its_runtime_version(version, layers):
    options = ep_file("new", {"capability": "gqa", "types": ["f16"], "since": "1.26"})
    result = rewrite(tiny(), *options, "--ort-version", version)
    assert result.ops[GQA] == layers
    assert ("1.26 or later" if layers else "--ort-version 1.26") in result.stdout
    assert_same_generation(result)


def test_no_tensor_grows_past_the_providers_limit():
    result = rewrite(Decoder().build(), *ep_file("cpu", max_tensor_bytes=10_000))
    assert result.ops[GQA] == 2
    assert max(len(tensor.raw_data) for tensor in result.model.graph.initializer) <= 10_000
    assert_same_generation(result)


@pytest.mark.parametrize(
    "row",
    [
        {"capability": "bogus", "types": []},
        {"capability": "gqa", "types": ["f17"]},
        {"capability": "gqa", "types": [], "since": 1.3},
        {"capability": "gqa", "type": []},
        None,
    ],
    ids=str,
)
def test_bad_ep_file_is_named(row):
    assert "eps.json" in refuse(tiny(), *ep_file("cpu", row))


def test_listing_of_the_first_release_counts_only_where_it_was_edited():
    table = json.loads((ROOT / "tests/support/released/eps-0.1.json").read_text())
    Path("eps.json").write_text(json.dumps(table))
    assert run("list", "eps", "--ep-file", "eps.json").stdout == run("list", "eps").stdout
    for row in table["eps"][0]["rows"]:
        if row["capability"] == "packed-qkv":
            row["types"] = []
    Path("eps.json").write_text(json.dumps(table))
    result = rewrite(tiny(), "--ep-file", "eps.json", "--ort-version", "1.30")
    assert [bool(node.input[1]) for node in result.nodes(GQA)] == [True, True]
    assert not any(op.startswith("Skip") for op in result.ops)
