"""--quantize stores once the table that is both an embedding table and a MatMul's weight."""

import numpy as np
import onnx
import pytest
from onnx import helper
from subgraphs import graphs_in
from support.checks import VERIFY, assert_settled, evaluate
from support.cli import rewrite, save
from support.formats import GATHER, NBITS, assert_close, read_blocks
from support.graph import Graph
from support.panels import FORMATS, Layout
from support.tensors import stored_bytes
from support.verification import verification

ROWS = 301
EVERY_ROW = {"ids": np.arange(-2, ROWS)[None]}
INT4, INT8 = ("--quantize", "int4"), ("--quantize", "int8")


def tied(width=128, dtype=np.float32, folded=False, ids=(1, "n")):
    g = Graph(dtype=dtype)
    table = g.random(ROWS, width) + g.random(ROWS, 1)  # so that zero points differ
    name = g.constant(table, "table")
    rows = g.Gather(name, g.input("ids", ids, np.int64), out=g.output("rows"))
    g.MatMul(rows, table.T if folded else g.Transpose(name), out=g.output("y"))
    return g.model()


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_tied_table_is_stored_once(bits, folded):
    result = rewrite(tied(folded=folded), "--quantize", f"int{bits}")
    assert result.ops == {"Reshape": 1, GATHER: 1, NBITS: 1}
    assert result.path.stat().st_size < 1.35 * ROWS * 128 * bits / 8
    rows, _ = evaluate(result.path, EVERY_ROW)
    expected = read_blocks(result, 128).values.astype(np.float32)
    np.testing.assert_array_equal(rows, expected[EVERY_ROW["ids"]])
    assert_settled(result)

    lowered = rewrite(result.path, "--ep", "onnx-standard", output="standard.onnx")
    assert lowered.path.stat().st_size < 1.35 * ROWS * 128 * bits / 8
    np.testing.assert_array_equal(evaluate(lowered.path, EVERY_ROW)[0], rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("width", "block"), [(576, 64), (240, 16), (256, 256)])
def test_odd_number_of_blocks_needs_no_padded_zero_points(width, block, dtype):
    """Releases of the runtime disagree on where the next row's would begin."""
    options = (*INT4, "--block-size", block)
    result = rewrite(tied(width, dtype), *options)
    assert [len(node.input) for node in result.nodes(GATHER)] == [3]
    assert result.attributes(GATHER, "block_size") == result.attributes(NBITS, "block_size")
    assert result.attributes(NBITS, "block_size") == [block]
    assert not result.reason("quantize")
    assert_settled(result)

    wide = read_blocks(result, width)
    lowered = rewrite(result.path, "--ep", "onnx-standard", output="standard.onnx")
    panels = rewrite(
        result.source, *options, "--features", "split-k", "--ep", "cpu", output="panels.onnx"
    )
    assert_settled(panels)
    for each in result, lowered:
        assert sum(len(t.raw_data) >= ROWS * width / 2 for t in each.model.graph.initializer) == 1
    # Panels keep f16 scales, as this target does, where the CPU's own MatMuls get f32.
    narrow = read_blocks(rewrite(result.source, *options, "--ep", "webgpu", output="n.onnx"), width)
    for each, blocks in (result, wide), (lowered, wide), (panels, narrow):
        # Three roundings, of values up to 16 steps from zero.
        limit = 16 * np.finfo(dtype).eps * blocks.spread(blocks.scales)[EVERY_ROW["ids"]]
        rows, logits = evaluate(each.path, EVERY_ROW)
        assert (np.abs(rows - blocks.values[EVERY_ROW["ids"]]) <= limit).all()
        expected = rows.astype(np.float64) @ blocks.values.T
        assert np.linalg.norm(logits - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(("declared", "shape"), [((), ()), (("n",), (5,)), (None, (2, 1, 3))])
def test_odd_number_of_blocks_with_indices_of_any_rank(declared, shape):
    result = rewrite(tied(96, ids=declared), *INT4)
    assert result.ops[GATHER] == 1
    assert_close(result, 0.15, {"ids": np.full(shape, 7)})


def test_tied_table_that_cannot_be_shared_is_reported():
    result = rewrite(tied(), *INT4, "--ep", "dml")
    assert (result.ops[NBITS], result.ops[GATHER]) == (1, 0)
    assert "'table' is also an embedding table, so a float copy of 150" in result.reason("quantize")


@pytest.mark.parametrize("casts_rows", [False, True])
def test_table_behind_a_cast_is_shared(casts_rows):
    g = Graph()
    table = g.constant(g.random(ROWS, 128).astype(np.float16))
    ids = g.input("ids", [1, "n"], np.int64)
    rows = g.cast(g.Gather(table, ids)) if casts_rows else g.Gather(g.cast(table), ids)
    g.output(g.MatMul(rows, g.Transpose(g.cast(table))))
    result = rewrite(g.model(), *INT8)
    assert result.path.stat().st_size < 1.25 * ROWS * 128
    assert_close(result, 0.02, EVERY_ROW)


def test_lookups_and_heads_in_branches_share_one_table():
    g = Graph()
    table, ids = g.weight(ROWS, 96, name="table"), g.input("ids", [3], np.int64)
    branches = {}
    for side, op in ("then_branch", "Abs"), ("else_branch", "Neg"):
        inner = g.subgraph()
        rows = inner.Gather(table, inner.op(op, ids))
        inner.output(inner.MatMul(rows, inner.Transpose(table)), [3, ROWS])
        branches[side] = inner.proto
    g.output(g.If(g.input("c", [], bool), **branches), [3, ROWS])
    result = rewrite(g.model(), *INT4)
    nodes = [node for graph in graphs_in(result.model.graph) for node in graph.node]
    assert sum(node.op_type == GATHER for node in nodes) == 2
    # Older releases' int8 kernels are wrong with the scales of an outer graph.
    assert "accuracy_level" not in {a.name for node in nodes for a in node.attribute}
    assert result.path.stat().st_size < 0.9 * ROWS * 96
    for choice in True, False:
        assert_close(result, 0.15, {"ids": np.array([1, -7, 39]), "c": np.array(choice)})
    assert_settled(result)


SPLIT_K = ("--features", "split-k", "--ep", "cpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("width", "folded"), [(128, False), (100, True)])
@pytest.mark.parametrize("name", FORMATS)
def test_split_k_looks_a_tied_table_up_in_its_panels(name, width, folded, dtype):
    result = rewrite(tied(width, dtype, folded), "--quantize", name, *SPLIT_K, *VERIFY)
    (panels,) = result.model.graph.initializer
    (node,) = result.nodes("QuantizedGather")
    is_ = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    scales = {1: "f32", 10: "f16", 16: "bf16"}[is_.get("scale_type", 1)]
    layout = Layout(name, scales, ROWS, width, is_["block_size"], is_.get("factor", 1))
    expected = layout.decode(np.frombuffer(stored_bytes(panels), np.uint8).reshape(panels.dims))
    ids = np.arange(-ROWS, ROWS)[None]
    rows, _ = evaluate(result.path, {"ids": ids})
    np.testing.assert_allclose(rows, expected[ids], rtol=np.finfo(dtype).eps, atol=1e-7)
    assert evaluate(result.path, {"ids": ids[:, :0]})[0].shape == (1, 0, width)
    with pytest.raises(Exception, match="outside the table"):
        evaluate(result.path, {"ids": np.array([[ROWS]])})
    assert_settled(result)


@pytest.mark.parametrize("more", [(), ("--symmetric",)])
def test_split_k_takes_over_a_quantized_lookup(more):
    once = rewrite(tied(), *INT4, *more, output="once.onnx")
    result = rewrite(once.path, *SPLIT_K)
    assert len(result.model.graph.initializer) == 1
    np.testing.assert_array_equal(
        evaluate(result.path, EVERY_ROW)[0], evaluate(once.path, EVERY_ROW)[0]
    )


def test_split_k_leaves_an_excluded_table_in_float():
    result = rewrite(tied(folded=True), *INT4, *SPLIT_K, "--quantize-exclude", "table")
    assert result.ops == {"Gather": 1, "QuantizedMatMul": 1}
    assert "'table' is also an embedding table" in result.reason("split-k")


ON_CUDA = ("--ep", "cuda", "--ort-version", "1.30")


def table_bytes(result) -> int:
    return sum(len(stored_bytes(t)) for t in result.model.graph.initializer if ROWS in t.dims)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("name", ["nvfp4", "mxfp4"])
def test_tied_fp4_table_is_stored_once(name, folded):
    result = rewrite(tied(128, np.float16, folded), "--quantize", name, *ON_CUDA, *VERIFY)
    assert table_bytes(result) == ROWS * 128 * 9 // 16
    assert not result.reason("quantize")
    assert_settled(result)
    # The lookup alone runs on the CPU.
    lookup = onnx.utils.Extractor(result.model).extract_model(["ids"], ["rows"])
    (rows,) = evaluate(save(lookup, "lookup.onnx"), EVERY_ROW)

    lowered = rewrite(result.path, "--ep", "onnx-standard", output="standard.onnx")
    direct = rewrite(result.source, "--quantize", name, "--ep", "onnx-standard", output="d.onnx")
    assert table_bytes(lowered) == table_bytes(direct) == table_bytes(result)
    panels = rewrite(result.path, *SPLIT_K, *VERIFY, output="panels.onnx")
    assert len(panels.model.graph.initializer) == 1
    np.testing.assert_array_equal(evaluate(panels.path, EVERY_ROW)[0], rows)
    exact = evaluate(result.source, EVERY_ROW)[0].astype(np.float32)
    assert np.linalg.norm(rows - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize("damaged", ["table_codes", "table_scales", "e2m1_pairs", "e4m3_values"])
def test_damage_to_an_fp4_lookup_fails_verification(damaged):
    result = rewrite(tied(128, np.float16), "--quantize", "nvfp4", *ON_CUDA)
    (tensor,) = (t for t in result.model.graph.initializer if t.name.endswith(damaged))
    tensor.raw_data = bytes(len(tensor.raw_data))
    verification(result.source, result.model, status=1)
