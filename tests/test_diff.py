"""`rewrite diff` and `--diff`: what is no difference, what is one, and how it reads."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from subgraphs import graphs_in
from support.cli import TRANSPOSED, refuse, rewrite, run, save
from support.decoder import Decoder, tiny
from support.faults import calls_of
from support.graph import Graph
from support.tensors import save_external

pytestmark = pytest.mark.usefixtures("short_context")

HEAD = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
BRANCH = f"""{HEAD} g (float[n,4] x, float[n,4] z, bool c) => (float[n,4] y) {{
    y = If (c) <
        then_branch = t () => (float[n,4] a) {{ m = Relu (x)  a = Sub (m, z) }},
        else_branch = e () => (float[n,4] b) <float[4] w = {{1, 2, 3, 4}}> {{ b = Mul (x, w) }}>
}}"""
LOOP = f"""{HEAD} g (float[4] x, float[4] z, int64 n) => (float[4] y, float[4] w) {{
    y, w = Loop (n, "", x, z) <body = l (int64 i, bool go, float[4] p, float[4] q)
        => (bool on, float[4] r, float[4] s) {{ on = Identity (go)  r = Sub (p, q)  s = Neg (p) }}>
}}"""
FUNCTION = f"""{HEAD} g (float[4] x) => (float[4] y) {{ y = local.F (x) }}
<domain: "local", opset_import: ["" : 18]>
F (a) => (b) {{ k = Constant <value = float {{2}}> ()  b = Mul (a, k) }}"""
PLAIN = f"""{HEAD} g (float[n,4] x, float[n,4] z) => (float[n,4] y, float[n,4] w)
<float[4] u = {{1, 2, 3, 4}}, float[4] v = {{5, 6, 7, 8}}, int64[2] t = {{-1, 4}}, int64 k = {{0}}>
{{
    a = Mul (x, u)  b = Add (a, v)  c = Reshape (b, t)  y = LeakyRelu <alpha = 0.5> (c)
    d = Gather (z, k)  w = Sub (y, d)
}}"""
SIZES = f"""{HEAD} g (float[n,4] x, float[m,4] z) => (float[?,4] y) {{
    s = Shape (x)  t = Cast <to = 7> (s)  y = Reshape (x, t)
}}"""
SEQUENCE = f"{HEAD} g (seq(float[4]) x) => (int64 y) {{ y = SequenceLength (x) }}"
SMALL = {"branch": BRANCH, "loop": LOOP, "function": FUNCTION, "plain": PLAIN}


def parse(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(text)


def clone(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.load_from_string(model.SerializeToString())


def compare(a: onnx.ModelProto, b: onnx.ModelProto, *options: str, status: int = 1) -> str:
    return run("diff", save(a, "a.onnx"), save(b, "b.onnx"), *options, status=status).stdout


def marked(text: str, sign: str) -> list[str]:
    return [line[2:] for line in text.splitlines() if line.startswith(f"{sign} ")]


def is_visible(text: str) -> bool:
    return marked(text, "-") != marked(text, "+") or "@@ weights @@" in text


def renamed(model: onnx.ModelProto, ports: bool = False) -> onnx.ModelProto:
    model = clone(model)
    kept = () if ports else (*model.graph.input, *model.graph.output)
    names = {"": ""} | {value.name: value.name for value in kept}
    for graph in graphs_in(model.graph):
        graph.name = "other"
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = names.setdefault(value.name, f"v{len(names)}")
        for node in graph.node:
            node.name = ""
            for field in (node.input, node.output):
                field[:] = [names.setdefault(name, f"v{len(names)}") for name in field]
    return model


def reordered(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of the nodes that are ready, the one that came last goes first."""
    result, waiting = clone(model), list(model.graph.node)
    made = {name for node in waiting for name in node.output} - {""}
    del result.graph.node[:]
    while waiting:
        at = next(i for i in reversed(range(len(waiting))) if made.isdisjoint(waiting[i].input))
        made -= set(waiting[at].output)
        result.graph.node.append(waiting.pop(at))
    return result


def with_constant_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    result = clone(model)
    del result.graph.initializer[:], result.graph.node[:]
    for tensor in model.graph.initializer:
        result.graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
    result.graph.node.extend(model.graph.node)
    return result


def with_typed_fields(model: onnx.ModelProto) -> onnx.ModelProto:
    model = clone(model)
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array))
    return model


def edit_tensor(tensor: onnx.TensorProto, index: int = -1) -> None:
    """The smallest change to one element."""
    array = numpy_helper.to_array(tensor).copy()
    array.reshape(-1).view(f"u{array.itemsize}")[index] ^= 1
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


class Untrained(Decoder):
    """No weight tells one layer from another."""

    def norm(self, x: str, width: int) -> str:
        return self.g.rms_norm(x, np.ones(width, self.dtype))

    def linear(self, x: str, inputs: int, outputs: int, bias: bool = False) -> str:
        return self.g.MatMul(x, np.zeros((inputs, outputs), self.dtype))


DECODERS: dict[str, Callable[[], onnx.ModelProto]] = {
    "decomposed": Decoder().build,
    "checkpoint": Decoder(weights="checkpoint", biased="qkv").build,
    "untrained": Untrained(layers=3).build,
    "operators": lambda: onnx.load(tiny()),
}


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize(
    "respell", [clone, renamed, reordered, with_constant_nodes, with_typed_fields]
)
def test_spelling_is_no_difference(kind, respell):
    model = DECODERS[kind]()
    assert compare(model, respell(model), status=0) == ""
    assert compare(renamed(respell(model)), model, status=0) == ""


@pytest.mark.parametrize("kind", SMALL)
def test_renaming_inside_subgraphs_is_no_difference(kind):
    assert compare(parse(SMALL[kind]), renamed(parse(SMALL[kind])), status=0) == ""


def test_storage_is_no_difference():
    inline, external = save(Decoder().build(), "inline.onnx"), save_external(Decoder().build())
    assert run("diff", inline, external).stdout == ""
    document = json.loads(run("diff", external, inline, "--json").stdout)
    assert (document["same"], document["changes"], document["weights"]) == (True, [], [])


def test_renamed_ports_are_a_change_of_interface_only():
    model = Decoder().build()
    document = json.loads(compare(model, renamed(model, ports=True), "--json"))
    assert (document["changes"], document["weights"]) == ([], [])
    assert "input input_ids int64[batch,sequence]" in document["before"]["interface"]


def change_operator(graph: onnx.GraphProto, at: int) -> None:
    graph.node[at].op_type = "Min" if len(graph.node[at].input) > 1 else "Abs"


def swap_operands(graph: onnx.GraphProto, at: int) -> None:
    graph.node[at].input[:2] = reversed(graph.node[at].input[:2])


def change_attribute(graph: onnx.GraphProto, at: int) -> None:
    for attribute in graph.node[at].attribute[-1:]:
        if attribute.ints:
            attribute.ints[:] = reversed(attribute.ints)
        elif attribute.type == attribute.FLOAT:
            attribute.f *= 2
        else:
            attribute.i += 1


def bypass_producer(graph: onnx.GraphProto, at: int) -> None:
    sources = {node.output[0]: node.input[0] for node in graph.node}
    graph.node[at].input[0] = sources.get(graph.node[at].input[0], graph.node[at].input[0])


def read_a_sibling(graph: onnx.GraphProto, at: int) -> None:
    """The last operand comes from another node of the same kind, or another weight."""
    name = graph.node[at].input[-1]
    kinds = {t.name: tuple(t.dims) for t in graph.initializer if len(t.raw_data) > 64}
    # Shape arithmetic is left out: another node may well give the same sizes.
    sizes = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.INT64}
    kinds |= {n.output[0]: n.op_type for n in graph.node[:at] if n.output[0] not in sizes}
    others = [other for other in kinds if other != name and kinds[other] == kinds.get(name)]
    graph.node[at].input[-1] = others[-1] if others else name


def change_constant(graph: onnx.GraphProto, at: int) -> None:
    for tensor in [t for t in graph.initializer if t.name in graph.node[at].input][:1]:
        edit_tensor(tensor)


MUTATIONS = [
    change_operator,
    swap_operands,
    change_attribute,
    bypass_producer,
    read_a_sibling,
    change_constant,
]


@pytest.mark.parametrize("mutate", MUTATIONS)
@pytest.mark.parametrize("kind", ["decomposed", "operators"])
@pytest.mark.sampled(one_in=2)
def test_every_single_change_is_found_and_shown(kind, mutate):
    model = Decoder(layers=1).build() if kind == "decomposed" else onnx.load(tiny())
    typed, tried, unseen = onnx.shape_inference.infer_shapes(model), 0, {}
    for at, node in enumerate(model.graph.node):
        mutant = clone(typed)
        mutate(mutant.graph, at)
        mutant.graph.ClearField("value_info")
        if mutant.graph != model.graph:
            text = compare(model, renamed(mutant))
            tried += 1
            if not is_visible(text) or len(text.splitlines()) > 40:
                unseen[node.name] = text
    assert tried >= 10
    assert not unseen, "\n".join(f"{name}\n{text}" for name, text in unseen.items())


@pytest.mark.parametrize(
    ("text", "old", "new", "shown"),
    [
        (PLAIN, "alpha = 0.5", "alpha = 0.25", "+ y = LeakyRelu <alpha = 0.25>"),
        (PLAIN, "<alpha = 0.5>", "", "- y = LeakyRelu <alpha = 0.5>"),
        (PLAIN, "Sub (y, d)", "Sub (d, y)", "+ w = Sub (a, y)"),
        (PLAIN, "Mul (x, u)", "Mul (z, u)", "Mul (z, "),
        (PLAIN, "{-1, 4}", "{4, -1}", "Reshape (a, [4,-1])"),
        (PLAIN, "int64 k", "int32 k", "Gather (z, int32 0)"),
        (SIZES, "Shape (x)", "Shape (z)", "Reshape (x, [m,4])"),
        (SIZES, "to = 7", "to = 6", "Reshape (x, int32 [n,4])"),
        (PLAIN, "7, 8}", "7, 9}", "1 changed: float[4] ('v')"),
        (PLAIN, "(x, u)  b = Add (a, v)", "(x, v)  b = Add (a, u)", "Mul (x, float[4] 'v')"),
        (PLAIN, "float[n,4] w", "float16[n,4] w", "+ output w float16[n,4]"),
        (PLAIN, "float[n,4] z", "float[m,4] z", "+ input z float[m,4]"),
        (PLAIN, "x, float[n,4] z", "z, float[n,4] x", "order of inputs"),
        (PLAIN, "float[n,4] z", "float[n,4] z, float[4] u", "+ input u float[4]"),
        (PLAIN, '"" : 18', '"" : 19', "+ opset ai.onnx 19"),
        (PLAIN, "ir_version: 10", "ir_version: 9", "+ IR version 9"),
        (SEQUENCE, "seq(float[4])", "seq(int32[4])", "the type of input x"),
        (BRANCH, "Relu", "Tanh", "= Tanh (x)"),
        (BRANCH, "Sub (m, z)", "Sub (z, m)", "= Sub (z, "),
        (BRANCH, "3, 4}", "3, 5}", "1 changed: float[4]"),
        (BRANCH, "(float[n,4] a)", "(float[n,4] m)", "+ a = Relu (x)"),
        (BRANCH, "(float[n,4] a)", "(float[n,5] a)", "float[n,5]"),
        (LOOP, "p, float[4] q", "q, float[4] p", "Neg"),
        (LOOP, "r, float[4] s", "s, float[4] r", "+ c = Neg (a)"),
        (LOOP, "float[4] q", "double[4] q", "double[4]"),
        (FUNCTION, "Mul (a, k)", "Div (a, k)", "the body of function local.F"),
        (FUNCTION, "{2}", "{3}", "the body of function local.F"),
    ],
    ids=lambda value: "" if "\n" in value or HEAD in value else value,
)
def test_change_is_shown(text, old, new, shown):
    assert old in text
    before, after = parse(text), parse(text.replace(old, new))
    output = compare(before, after)
    assert is_visible(output), output
    assert shown in output
    assert is_visible(compare(after, before))


@pytest.mark.parametrize("index", [0, 123_457, -1])
def test_one_bit_of_a_large_external_weight(index):
    g = Graph()
    g.output(g.MatMul(g.input("x", [1, 1024]), g.weight(1024, 1024, name="w")), [1, 1024])
    changed = g.model()
    edit_tensor(changed.graph.initializer[0], index)
    paths = save_external(g.model(), "a.onnx"), save_external(changed, "b.onnx")
    assert "1 changed: float[1024,1024] ('w')" in run("diff", *paths, status=1).stdout


def test_change_in_one_layer_names_that_layer():
    class Odd(Decoder):
        def cap(self, scores: str) -> str:
            return self.g.Tanh(scores) if self.layer == 17 else scores

    text = compare(Decoder(layers=30).build(), renamed(Odd(layers=30).build()))
    assert re.findall(r"@@ layers? (\d+)", text) == ["17"]
    assert any("Tanh" in line for line in marked(text, "+"))
    assert len(text.splitlines()) <= 10


def test_different_changes_in_two_layers_are_both_shown():
    class Odd(Decoder):
        def repeat(self, x: str, axis: int = 2) -> str:
            g, heads = self.g, self.sizes[self.layer]
            return g.Reshape(x, g.shape(self.rows, heads, self.total, self.head))

    models = [Odd(kv_heads=4), Odd(kv_heads=4)]
    models[0].sizes, models[1].sizes = (4, 4), (2, 8)
    text = compare(*(model.build() for model in models))
    assert "[batch,2," in text and "[batch,8," in text


@pytest.mark.parametrize("kind", ["decomposed", "operators"])
def test_length_does_not_grow_with_the_layers(kind):
    texts = {}
    for layers in (2, 80):
        if kind == "operators":
            tiny("--layers", str(layers))
        else:
            save(Decoder(layers=layers, dtype=np.float16, weights="checkpoint").build())
        own = run("model.onnx", "-o", "out.onnx", "--diff", "-q", *TRANSPOSED).stdout
        texts[layers] = own, run("diff", "model.onnx", "out.onnx", status=1).stdout
    for short, long in zip(texts[2], texts[80], strict=True):
        assert "layers 0-79" in long
        assert len(long.splitlines()) <= len(short.splitlines()) + 5


@pytest.mark.parametrize(
    "options", [("--dtype", "f16"), ("--quantize", "int4"), ("--features", "static-cache")]
)
def test_options_that_change_every_layer_are_shown_once(options):
    lengths = []
    for layers in (3, 12):
        source = tiny("--layers", str(layers), "--dtype", "float32")
        lengths.append(len(run(source, "--diff", "-q", *options).stdout.splitlines()))
    assert lengths[0] == lengths[1]


def test_thirty_layers_fit_a_screen_and_name_their_passes():
    text = run(tiny("--layers", "30"), "--diff", "-q", "--dry-run", *TRANSPOSED).stdout
    titles = re.findall(r"^@@ (.*) @@$", text, re.MULTILINE)
    assert len(text.splitlines()) <= 55
    assert (titles[0], *titles[-2:]) == ("interface", "weights", "total")
    passes = {row["name"] for row in json.loads(run("list", "passes", "--json").stdout)["passes"]}
    assert all(set(title.split(":")[0].split(", ")) <= passes for title in titles[1:-2])
    assert any("gqa" in title and "layers 0-29" in title for title in titles)
    assert sum("GroupQueryAttention" in line for line in marked(text, "+")) == 1
    assert "\x1b" not in text


def test_attention_is_one_change():
    source = save(Decoder(weights="checkpoint").build())
    run(source, "--diff", "--report", "report.json")
    changes = json.loads(Path("report.json").read_text())["diff"]["changes"]
    (change,) = [c for c in changes if "pack-qkv" in c["passes"]]
    assert sum("MatMul" in line for line in change["before"]) == 5
    assert ["MatMul" in change["after"][0], "GroupQuery" in change["after"][1]] == [True] * 2


def fates(a: Path, b: Path) -> dict[str, int]:
    counts: dict[str, int] = {}
    for row in json.loads(run("diff", a, b, "--json", status=1).stdout)["weights"]:
        counts[row["fate"]] = counts.get(row["fate"], 0) + row["count"]
    return counts


@pytest.mark.parametrize("storage", [(), ("--external",)], ids=["inline", "external"])
def test_transposed_and_packed_weights_are_recognised(storage):
    source, result = tiny(*storage), Path("out.onnx")
    run(source, "-o", result, "--skip", "share-weights")
    assert fates(source, result) == {"packed": 2, "transposed": 8}
    assert fates(result, source) == {"unpacked": 2, "transposed": 8}


@pytest.mark.parametrize("part", ["qkv_proj", "down_proj"])
def test_a_wrong_element_is_not_passed_off_as_a_rearrangement(part):
    source, result = tiny(), Path("out.onnx")
    run(source, "-o", result)
    honest, model = fates(source, result), onnx.load(result)
    edit_tensor(next(t for t in model.graph.initializer if part in t.name), 1234)
    found = fates(source, save(model, result))
    assert found["packed"] + found["transposed"] == honest["packed"] + honest["transposed"] - 1
    assert found.keys() & {"changed", "added"}


def lookalikes(path, numbers, transposed=False):
    """A chain of MatMuls with weights that differ in one element, which no sample holds."""
    g = Graph()
    x = g.input("x", (1, 16))
    for number in numbers:
        weight = np.eye(16, dtype=np.float32)
        weight[3, 5] = number + 1
        x = g.Gemm(x, weight.T, transB=1) if transposed else g.MatMul(x, weight)
    g.output(x)
    return save(g.model(), path)


@pytest.mark.parametrize(
    ("before", "after", "transposed", "expected"),
    [
        (range(9), range(9), True, {"transposed": 9}),
        ([7] * 9, [7] * 9, True, {"transposed": 9}),
        (range(9), range(9, 18), False, {"changed": 9}),
        ([2, 99, *range(9)], range(9), False, {"shared": 1, "removed": 1}),
    ],
)
def test_weights_that_look_alike_are_told_apart(before, after, transposed, expected):
    assert fates(lookalikes("a.onnx", before), lookalikes("b.onnx", after, transposed)) == expected


def test_reading_grows_in_step_with_weights_that_look_alike():
    def reads(count):
        pair = lookalikes("a.onnx", range(count)), lookalikes("b.onnx", range(count, 2 * count))
        return sum(call.name == "pread64" for call in calls_of(["diff", *pair], status=1))

    assert 2 < reads(32) / reads(8) <= 4


def test_rewriting_a_result_shows_no_change():
    run(tiny(), "-o", "out.onnx")
    assert run("out.onnx", "--diff", "--dry-run", "-q").stdout == ""


def test_quiet_gives_only_the_status():
    assert compare(parse(PLAIN), parse(BRANCH), "-q") == ""


def test_trouble_is_not_a_difference():
    source = tiny("--external")
    Path("junk.onnx").write_text("not a model")
    assert "missing.onnx" in refuse("diff", source, "missing.onnx")
    assert "junk.onnx" in refuse("diff", "junk.onnx", source)
    assert "two models" in refuse("diff", source)


@pytest.mark.parametrize(
    "options",
    ["--quantize int4", "--quantize int8 --ep qnn", "--quantize nvfp4 --features split-k"],
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_quantized_weight_is_one_change_named_by_role_and_layer(options, dtype):
    source = tiny("--dtype", dtype, "--folded")
    provider = () if "--ep" in options else ("--ep", "cpu")
    result = rewrite(source, *options.split(), *provider, "--skip", "pack-qkv")
    document = json.loads(run("diff", source, result.path, "--json", status=1).stdout)
    changed = {row["role"]: row for row in document["weights"] if row["fate"] == "changed"}
    for role in ("query", "key", "value", "attention output", "MLP gate", "MLP up", "MLP down"):
        row = changed[f"{role} projection"]
        assert (row["count"], row["layers"]) == (2, [0, 1])
        assert row["after"].startswith(options.split()[1].replace("nvfp4", "fp4"))
    assert not any("_proj" in row["name"] for row in document["weights"] if not row["role"])


def test_a_converted_weight_is_one_change():
    source = tiny("--dtype", "float32")
    shown = run(source, "--dtype", "f16", "--dry-run", "--quiet", "--diff").stdout
    weights = shown.partition("@@ weights @@")[2]
    assert "(MLP down projection, layers 0-1)" in weights and "(QKV projection" in weights
    assert not re.search(r"(added|removed).*_proj", weights)


def test_a_changed_attribute_is_shown_alone():
    before = rewrite(tiny()).model
    after = clone(before)
    for node in after.graph.node:
        for attribute in node.attribute:
            if attribute.name == "kv_num_heads":
                attribute.i = 1
    shown = compare(before, after)
    assert marked(shown, "-") == ["GroupQueryAttention <kv_num_heads = 2>"]
    assert marked(shown, "+") == ["GroupQueryAttention <kv_num_heads = 1>"]
