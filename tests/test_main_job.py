"""`rewrite --features transposed-matmul model.onnx`, from end to end."""

from pathlib import Path

import compare_decoders
import onnx
import pytest
from support.checks import assert_same_generation, assert_same_interface, assert_settled
from support.cli import GQA, TRANSPOSED, rewrite, run, snapshot
from support.decoder import Decoder, tiny
from support.tensors import save_external

LAYOUTS = pytest.mark.parametrize("layout", [(), ("--folded",)], ids=["checkpoint", "folded"])


@LAYOUTS
@pytest.mark.parametrize("storage", [(), ("--external",)], ids=["inline", "external"])
def test_f16_decoder_is_fused_packed_and_transposed(layout, storage):
    result = rewrite(tiny(*layout, *storage), *TRANSPOSED)
    graph = result.model.graph
    assert [node.input[1:3] for node in result.nodes(GQA)] == [["", ""]] * 2
    assert result.ops["MatMul"] == 0
    assert result.attributes("FusedMatMul", "transB") == [1] * 11
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) > 1}
    assert not matrices & {
        x for n in result.nodes("Transpose") + result.nodes("Concat") for x in n.input
    }
    assert {tensor.name for tensor in graph.initializer} <= {x for n in graph.node for x in n.input}
    assert result.nodes("FusedMatMul")[-1].input[1] == "model.embed_tokens.weight"
    assert Path("out.onnx.data").exists() == bool(storage)
    assert compare_decoders.main([str(result.source), str(result.path)]) == 0
    assert_same_interface(result)
    assert_settled(result)


@LAYOUTS
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_without_the_feature_matmuls_stay_standard(layout, dtype):
    result = rewrite(tiny(*layout, "--dtype", dtype))
    assert (result.ops[GQA], result.ops["FusedMatMul"], result.ops["MatMul"]) == (2, 0, 11)
    assert_same_generation(result)
    assert_settled(result)


def test_f32_aimed_at_cuda_warns_and_says_what_would_help():
    result = rewrite(tiny("--dtype", "float32"), *TRANSPOSED)
    assert result.ops[GQA] == 0
    assert all(word in result.stderr for word in ("warning", "f32", "--ep cpu"))
    assert_same_generation(result)


def test_summary_states_the_facts():
    source = tiny()
    result = rewrite(source, *TRANSPOSED)
    nodes = f"{len(onnx.load(source).graph.node)} -> {result.ops.total()}"
    for fact in (
        "cuda",
        "1.24",
        "fused attention in both layers",
        nodes,
        "KiB ->",
        "out.onnx",
        "--skip gqa",
    ):
        assert fact in result.stdout
    assert result.stderr == ""
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize("options", [(), TRANSPOSED])
@pytest.mark.parametrize("kind", ["operators", "decomposed"])
def test_same_bytes_whatever_the_threads_or_folder(kind, options):
    outcomes = []
    for threads in (1, 2, 3, 16):
        path = f"{'d' * threads}/model.onnx"
        if kind == "operators":
            tiny("--external", "--folded", path=path)
        else:
            save_external(Decoder(dtype="float16").build(), path)
        run(Path(path).resolve() if threads % 2 else path, "--threads", threads, *options)
        outcomes.append(snapshot(Path(path).parent))
    assert len(outcomes[0]) == 4
    assert all(outcome == outcomes[0] for outcome in outcomes)


def test_names_mean_nothing():
    model = Decoder().build()
    named = rewrite(model, output="named.onnx")
    graph, names = model.graph, {"": ""}
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = names.setdefault(value.name, f"v{len(names)}")
    for node in graph.node:
        node.name = ""
        for field in (node.input, node.output):
            field[:] = [names.setdefault(name, f"v{len(names)}") for name in field]
    assert rewrite(model).ops == named.ops
    assert named.ops[GQA] == 2
