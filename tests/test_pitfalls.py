"""Faults that rewriters of ONNX graphs are prone to, and that no test of one subject covers."""

import json
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from compare_decoders import Scenario
from support.checks import assert_same_generation, assert_same_outputs, assert_settled
from support.cli import GQA, TRANSPOSED, rewrite, run, save, snapshot
from support.decoder import Decoder, causal_and, tiny, window
from support.graph import Graph
from support.tensors import point_at, save_external
from support.wire import up_to_the_bytes

pytestmark = pytest.mark.usefixtures("short_context")


def test_transpose_of_unknown_rank_is_not_taken_for_a_swap():
    g = Graph()
    cube = g.Reshape(g.weight(64), g.input("shape", ["rank"], np.int64))
    g.output(g.MatMul(g.input("x", (2, 4)), g.Transpose(cube)))
    result = rewrite(g.model(), *TRANSPOSED)
    assert result.ops["FusedMatMul"] == 0
    assert_same_outputs(result, {"x": g.random(2, 4), "shape": np.array([4, 4, 4])})


@pytest.mark.parametrize("is_shared", [False, True])
def test_transpose_need_not_be_the_first_reader_of_its_weight(is_shared):
    g = Graph()
    table = g.weight(40, 32)
    rows, transposed = g.Gather(table, g.input("ids", [3], np.int64)), g.Transpose(table)
    g.output(g.MatMul(rows, transposed))
    if is_shared:
        g.output(g.Relu(transposed))
    result = rewrite(g.model(), *TRANSPOSED)
    assert (result.ops["FusedMatMul"], result.ops["Transpose"]) == (not is_shared, is_shared)
    assert_same_outputs(result, {"ids": np.array([0, 7, 39])})


@pytest.mark.parametrize(
    ("rule", "size"),
    [(window(4), 4), (causal_and(lambda d: d.g.LessOrEqual(d.distance, 4)), 5)],
    ids=["less", "less-or-equal"],
)
def test_window_holds_at_its_edge_on_the_runtime_that_is_named(rule, size):
    result = rewrite(Decoder(rules=(rule,), layers=1).build())
    assert result.attributes(GQA, "local_window_size") == [size]
    assert "ONNX Runtime 1.24 or later" in result.stdout
    assert_same_generation(result, {f"{n}": Scenario(("1" * n,), (1,)) for n in (3, 4, 5, 6)})


def test_runtime_whose_window_leaves_out_the_own_token_gets_none():
    result = rewrite(Decoder(rules=(window(4),), layers=1).build(), "--ort-version", "1.22")
    assert result.ops[GQA] == 0
    assert "only from ONNX Runtime 1.24" in result.reason("gqa")


@pytest.mark.parametrize("past", [0, 4])
def test_one_row_of_positions_serves_the_whole_batch(past):
    decoder = Decoder(layers=1)
    model = decoder.build()
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_value = 1
    result = rewrite(model)
    assert result.ops[GQA] == 1, result.stdout
    new = 1 if past else 3
    feed = {f"past_key_values.0.{p}": decoder.g.random(2, 2, past, 16) for p in ("key", "value")}
    feed["input_ids"] = np.arange(2 * new).reshape(2, new)
    feed["attention_mask"] = np.ones((2, past + new), np.int64)
    feed["position_ids"] = np.arange(past, past + new)[None]
    assert_same_outputs(result, feed)


@pytest.mark.parametrize("version", ["1.24", "1.30"])
def test_cuda_gets_no_attention_that_would_need_a_bias_input(version):
    class Biased(Decoder):
        def cap(self, scores):
            return self.g.Add(scores, self.g.Mul(self.g.cast(self.distance), -0.25))

    target = ("--ep", "cuda", "--ort-version", version)
    assert rewrite(Decoder(dtype=np.float16, layers=1).build(), *target).ops[GQA] == 1
    result = rewrite(Biased(dtype=np.float16, layers=1).build(), *target)
    assert result.ops[GQA] == 0
    assert "a bias besides the mask" in result.reason("gqa")
    assert_same_generation(result)


@pytest.mark.parametrize("options", [(), TRANSPOSED, ("--quantize", "int4")], ids=str)
def test_two_matmuls_of_one_dequantized_weight_both_keep_it(options):
    g = Graph(21)
    codes = g.constant(g.rng.integers(-127, 128, (256, 256), np.int8))
    scales = g.constant(g.random(8, 256, scale=0.001, mean=0.01))
    for name in "ab":
        weight = g.DequantizeLinear(codes, scales, axis=0, block_size=32)
        g.output(g.MatMul(g.input(name, (2, 256)), weight))
    result = rewrite(g.model(), *options)
    assert result.path.stat().st_size < 1.2 * 256 * 256
    assert_same_outputs(result)


def test_overlapping_matches_are_settled_alike_in_every_run():
    """The Sub begins a layer norm and feeds an RMS norm; the Add precedes two norms."""
    g = Graph()
    total = g.Add(g.input("x", (2, 3, 512)), g.input("r", (2, 3, 512)))
    g.output(g.rms_norm(g.Sub(total, g.mean(total)), g.weight(512)))
    g.output(g.MatMul(g.rms_norm(total, g.weight(512)), g.weight(512, 64)))
    outcomes = []
    for threads in range(1, 21):
        folder = save_external(g.model(), f"{'d' * threads}/model.onnx").parent
        run("model.onnx", *TRANSPOSED, "--threads", threads, "--report", "report.json", cwd=folder)
        outcomes.append(snapshot(folder))
    assert len(outcomes[0]) == 5
    written = onnx.load_from_string(outcomes[0]["model.rewritten.onnx"])
    assert sum(node.op_type.startswith("Skip") for node in written.graph.node) == 1
    assert all(outcome == outcomes[0] for outcome in outcomes)


def test_same_name_in_another_folder_spares_the_inputs_data():
    source = tiny("--external", path="in/model.onnx")
    before = snapshot("in")
    Path("out").mkdir()
    run("model.onnx", "-o", "../out/model.onnx", cwd="in")
    assert snapshot("in") == before
    assert sorted(snapshot("out")) == sorted(before)
    assert onnx.load("out/model.onnx").graph.output == onnx.load(source).graph.output


@pytest.mark.usefixtures("large_files")
def test_inline_model_that_a_pass_grows_past_2_gib_gets_a_data_file():
    g, count = Graph(dtype=np.float16), 2**29 + 2**10
    g.output(g.Gather("table", g.input("index", [2], np.int64)), [2])
    size = 2 * count
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT16, dims=[count])
    with open("model.onnx", "wb") as file:
        file.write(up_to_the_bytes(g.model(), table, size))
        file.truncate(file.tell() + size)
    # A dry run lays the files out as a real one does, without writing 2 GiB.
    assert "out.onnx.data" not in rewrite(Path("model.onnx"), "--dry-run").stdout
    assert "out.onnx.data" in rewrite(Path("model.onnx"), "--dry-run", "--dtype", "f32").stdout


class Hollow(Decoder):
    """Its projections lie in a sparse file. Each begins with its own number, so none is shared."""

    def linear(self, x, inputs, outputs, bias=False):
        name, size = f"weight_{next(self.g.numbers)}", 4 * inputs * outputs
        tensor = self.g.proto.initializer.add(name=name, data_type=1, dims=[inputs, outputs])
        with open("weights", "ab") as file:
            start = file.tell()
            file.write(np.float32(start + 1).tobytes())
            file.truncate(start + size)
        point_at(tensor, location="weights", offset=start, length=size)
        return self.g.MatMul(x, name)


@pytest.mark.usefixtures("large_files")
def test_packing_and_quantizing_need_less_memory_than_the_result_takes():
    cap = 64 << 20
    source = save(Hollow(layers=24, hidden=1024, heads=8, kv_heads=8, head=128).build())
    options = ("--quantize", "int8", "--threads", 2, "--require", "gqa,pack-qkv", "--report", "-")
    done = run(
        *(source, "-o", "out.onnx", *options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    assert len(json.loads(done.stdout)["quantized"]) >= 24 * 4
    assert Path("out.onnx.data").stat().st_size > 1.5 * cap


@pytest.mark.parametrize("kv_heads", [1, 2])
def test_runtime_is_told_the_rank_of_values_that_it_cannot_infer(kv_heads):
    """Otherwise it takes the attention for a packed one, and does not load the model."""
    decoder = Decoder(opset=13, layers=1, kv_heads=kv_heads, qk_norm="after-transpose")
    result = rewrite(decoder.build())
    assert [bool(node.input[2]) for node in result.nodes(GQA)] == [True]
    assert_same_generation(result)


def test_sizes_in_a_branch_settle_on_the_constants_outside_it():
    g = Graph()
    x = g.input("x", ("rows", 4))
    g.output(g.unsqueeze(x, 0))
    branches = {"then_branch": g.subgraph(), "else_branch": g.subgraph()}
    for branch in branches.values():
        branch.output(branch.cast(branch.Sub(branch.size(x, 0), 3)))
    g.output(g.If(g.input("flag", [], bool), **{key: b.proto for key, b in branches.items()}))
    result = rewrite(g.model())
    assert_same_outputs(result)
    assert_settled(result)


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_backward_slice_to_the_largest_end_is_left_to_the_runtime(end):
    """The standard takes no element, and ONNX Runtime takes all up to the start."""
    g = Graph()
    for source in (g.weight(4), g.input("x", [4])):
        part = g.Slice(source, [2], [end], [0], [-1])
        g.output(g.Neg(part))
        g.output(g.Neg(g.Shape(part)), dtype=np.int64)
    assert_same_outputs(rewrite(g.model()))


def test_backward_slice_of_an_empty_axis_is_empty():
    g = Graph()
    for source in (g.weight(0), g.input("x", ["n"])):
        part = g.Slice(source, [0], [-(2**63)], [0], [-1])
        g.output(g.Neg(part))
        g.output(g.Neg(g.Shape(part)), dtype=np.int64)
    result = rewrite(g.model())
    for n in (0, 3):
        assert_same_outputs(result, {"x": g.random(n)})


def test_weight_that_only_folding_makes_is_transposed_in_the_same_run():
    g = Graph()
    weight = g.Transpose(g.Concat(g.weight(20, 10), g.weight(20, 30), axis=1))
    g.output(g.MatMul(g.input("x", (2, 40)), weight))
    result = rewrite(g.model(), *TRANSPOSED)
    assert result.ops == {"FusedMatMul": 1}
    assert_same_outputs(result)
    assert_settled(result)
