"""onnxruntime-genai runs a folder with the genai_config.json that rewrite wrote."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime_genai as genai
import pytest
from compare_decoders import relative_error
from onnx import TensorProto, helper
from support.cli import LIBRARY, refuse, rewrite, run, save
from support.decoder import VOCAB, Decoder
from support.decoder_forms import Alibi, NarrowValues, Shared
from support.encoders import Branch, Encoder, merge
from support.experts import Experts
from support.folders import CONFIG, deploy, export, genai_config, write
from sweep_genai import converse, converse_plainly

SHARED = "one buffer for past and present"
CUDA = ("--ep", "cuda", "--dtype", "f16")


def assert_same_conversation(reference="export/model.onnx", tolerance=1e-4):
    assert relative_error(converse(Path("deploy")), converse_plainly(Path(reference))) < tolerance


class Mixture(Decoder):
    def feed_forward(self, x):
        y = Experts(hidden=self.hidden).mix(self.g, self.g.Reshape(x, [-1, self.hidden]))
        return self.g.Reshape(y, self.g.Shape(x))


@dataclass
class Recurrent(Decoder):
    """The second layer has a short convolution in place of attention, and perhaps a running sum."""

    has_sum: bool = False
    # What is read of the sum, given the old and the new one.
    read: Callable = lambda g, past, present: present

    def declare_inputs(self, x):
        self.layers = 1
        super().declare_inputs(x)

    def feed_forward(self, x):
        g, state = self.g, [self.batch, self.hidden, 3]
        new = g.Slice("attention_mask", g.shape(g.Neg(self.new)), [2**62], [1])
        x = g.Transpose(g.Mul(x, g.cast(g.unsqueeze(new, 2))), perm=[0, 2, 1])
        joined = g.Concat(g.input("past_key_values.1.conv_state", state), x, axis=2)
        g.output(g.Slice(joined, [-3], [2**62], [2], out="present.1.conv_state"), state)
        y = g.Conv(joined, g.weight(self.hidden, 1, 3), group=self.hidden)
        y = g.Slice(y, g.shape(g.Neg(self.new)), [2**62], [2])
        if self.has_sum:
            shape = [self.batch, 1, self.hidden, 1]
            past = g.input("past_key_values.1.recurrent_state", shape)
            total = g.unsqueeze(g.ReduceSum(x, [2]), 1)
            present = g.output(g.Add(past, total, out="present.1.recurrent_state"), shape)
            read = self.read(g, past, present)
            y = g.Add(y, g.Reshape(read, [-1, self.hidden, 1]))
        return g.Transpose(y, perm=[0, 2, 1])


def difference(g, past, present):
    return g.Sub(present, past)


class ScaledState(Recurrent):
    """The runtime moves the factor into both MatMuls, and the second then reads the past."""

    def feed_forward(self, x):
        g, shape = self.g, [self.batch, 1, self.hidden, self.hidden]
        halved = g.Mul(g.input("past_key_values.1.recurrent_state", shape), 0.5)
        news = g.unsqueeze(g.ReduceSum(x, [1]), 1)
        turned = g.MatMul(halved, g.random(self.hidden, self.hidden, scale=0.1))
        present = g.output(g.Add(turned, news, out="present.1.recurrent_state"), shape)
        return g.Add(
            super().feed_forward(x),
            g.Reshape(g.mean(g.MatMul(present, halved), 2), [-1, 1, self.hidden]),
        )


@pytest.mark.parametrize(
    ("decoder", "options", "shares"),
    [
        (Decoder(), "", True),
        (Decoder(), "--skip gqa", False),
        (Decoder(), "--ep onnx-standard", False),
        (Decoder(), "--features last-token-logits", True),
        (Decoder(), "--features static-cache,last-token-logits", True),
        (Decoder(), "--features static-cache --ep onnx-standard", True),
        (Decoder(has_positions=False), "", True),
        # Its RoPE stays outside, and goes by the length of the cache.
        (Decoder(has_positions=False, head=8), "", False),
        (Decoder(has_positions=False, has_mask=False), "", False),
        (Alibi(), "", False),
        (Shared(), "--ort-version 1.32", True),
        (Mixture(), "--ort-version 1.32 --require moe", True),
        (Recurrent(), "--ort-version 1.32", True),
        (Recurrent(has_sum=True), "--ort-version 1.32", True),
        # Nothing makes this read come before the write.
        (Recurrent(has_sum=True, read=lambda g, past, _: past), "--ort-version 1.32", False),
        (Recurrent(has_sum=True, read=difference), "--ort-version 1.32", False),
        (Recurrent(has_sum=True, read=difference), "--features static-cache", False),
        (ScaledState(), "--ort-version 1.32", False),
    ],
)
def test_genai_gives_what_the_export_does(decoder, options, shares):
    report = deploy(export(decoder.build()), *options.split())
    assert report["genai"] == {"configured": True, "reason": None, "features": [SHARED] * shares}
    assert_same_conversation()


def test_the_folder_gets_our_library():
    options = ("--quantize", "int8", "--ep", "cpu")
    deploy(export(), *options, "--features", "split-k")
    assert Path("deploy/librewrite_ops.so").read_bytes() == LIBRARY.read_bytes()
    assert_same_conversation(tolerance=0.1)
    deploy("deploy", "--ep", "onnx-standard", output="back")
    assert "custom_ops_library" not in str(genai_config("back"))
    assert not Path("back/librewrite_ops.so").exists()


def test_a_model_in_a_subfolder_runs():
    deploy(export(name="onnx/model.onnx"))
    assert_same_conversation("export/onnx/model.onnx")


def test_configuration_comes_from_the_graph_and_the_folder():
    export(Decoder(layers=3, has_positions=False).build())
    sampling = {"do_sample": True, "top_p": 0.9}
    write("export", {"generation_config.json": {"eos_token_id": [7, 9, VOCAB], **sampling}})
    deploy("export", "--features", "static-cache", "--max-seq-len", 48)
    config = genai_config()
    assert config["search"] == {"max_length": 48, "past_present_share_buffer": True, **sampling}
    keys = ("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id", "context_length")
    assert [config["model"][key] for key in keys] == [VOCAB, 1, [7, 9], 7, 48]
    decoder = config["model"]["decoder"]
    sizes = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_size")
    assert [decoder[key] for key in sizes] == [3, 4, 2, 16]
    assert "position_ids" not in decoder["inputs"]
    genai.Model("deploy")


@pytest.mark.parametrize(("given", "written"), [(0, VOCAB), (-1, VOCAB), (1000, VOCAB), (5, 5)])
def test_top_k_keeps_its_meaning(given, written):
    write(export(), {"generation_config.json": {"do_sample": True, "top_k": given}})
    deploy()
    assert genai_config()["search"]["top_k"] == written


def test_a_later_run_may_raise_the_context():
    deploy(export(), "--skip", "gqa", "--max-seq-len", 16)
    deploy("deploy", "--max-seq-len", 48)
    assert genai_config()["model"]["context_length"] == genai_config()["search"]["max_length"] == 48


def test_tokens_may_be_in_the_text_configuration():
    write(export(), {"config.json": {"text_config": CONFIG | {"eos_token_id": 5}}})
    deploy()
    assert genai_config()["model"]["eos_token_id"] == [5]
    assert genai_config()["model"]["context_length"] == 64


@pytest.mark.parametrize(
    ("options", "provider", "has_fast_kernels"),
    [
        ("--quantize int4", {}, False),
        ("--quantize int4 --symmetric", {}, True),
        ("--features static-cache", {"enable_cuda_graph": "1"}, False),
    ],
)
def test_cuda_gets_what_the_result_allows(options, provider, has_fast_kernels):
    deploy(export(Decoder(hidden=64).build()), *CUDA, *options.split())
    session = genai_config()["model"]["decoder"]["session_options"]
    fast = {"ep.cuda.fpa_intb_gemm": "1"} if has_fast_kernels else {}
    assert session == {"provider_options": [{"cuda": provider}], **fast}


@dataclass
class Detour(Decoder):
    """Its feed-forward adds something that a captured graph cannot replay."""

    extra: Callable | None = None

    def feed_forward(self, x):
        return self.g.Add(x, self.g.cast(self.extra(self.g, x)))


@pytest.mark.parametrize(
    "extra",
    [
        lambda g, x: g.ReduceSum(g.NonZero(x), keepdims=0),
        lambda g, x: g.ReduceSum(g.Range(0, g.cast(g.ReduceMax(x, keepdims=0), int), 1)),
        lambda g, x: g.size(x, 1),
    ],
    ids=["NonZero", "a size from data", "data from a size"],
)
def test_a_model_that_needs_the_host_is_not_captured(extra):
    report = deploy(
        export(Detour(layers=1, extra=extra).build()), *CUDA, "--features", "static-cache"
    )
    assert report["genai"]["features"] == [SHARED]


@pytest.mark.parametrize(("options", "name"), [("", "position_ids"), ("--skip guard", "")])
def test_a_captured_graph_is_fed_no_input_that_it_ignores(options, name):
    deploy(export(), *CUDA, "--features", "static-cache", *options.split())
    assert genai_config()["model"]["decoder"]["inputs"]["position_ids"] == name
    deploy("deploy", "--ep", "cpu", "--dtype", "f32")
    assert_same_conversation(tolerance=1e-2)


@pytest.mark.parametrize("hidden", [32, 96])
def test_the_fast_kernels_stay_off_where_they_give_nan(hidden):
    """Even if the export's own configuration has them on."""
    deploy(export(Decoder(hidden=hidden).build()), *CUDA, output="first")
    old = genai_config("first")
    old["model"]["decoder"]["session_options"]["ep.cuda.fpa_intb_gemm"] = "1"
    write("first", {"genai_config.json": old})
    summary = run("first", "-o", "deploy", *CUDA, "--quantize", "int4", "--symmetric").stdout
    assert "fpA_intB kernels off" in summary and "fpa_intb_gemm" not in summary
    assert "fpa_intb_gemm" not in str(genai_config())


def test_an_existing_configuration_is_brought_up_to_date():
    deploy(export(), output="first")
    old = genai_config("first")
    old["model"] |= {"type": "llama", "context_length": 40}
    old["model"]["decoder"]["session_options"]["log_id"] = "mine"
    old["search"] |= {"top_k": 3, "max_length": 30}
    write("first", {"genai_config.json": old})
    deploy("first", "--ep", "onnx-standard")
    old["search"]["past_present_share_buffer"] = False
    assert genai_config() == old
    assert_same_conversation()


def renamed(model, old, new):
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [name.replace(old, new) for name in names]
    for value in (*model.graph.input, *model.graph.output):
        value.name = value.name.replace(old, new)
    return model


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Encoder().build, "no decoder with a KV cache"),
        (lambda: merge(Branch(), Branch(is_first=True)), "'use_cache_branch'"),
        (NarrowValues(kv_heads=4).build, "another shape or type than the keys"),
        (lambda: renamed(Decoder().build(), "values.1.key", "values.1.k"), "named unlike"),
        (lambda: renamed(Decoder(layers=1).build(), ".0.", "."), "their layer's number"),
    ],
)
def test_the_summary_says_why_genai_cannot_drive_a_model(model, reason):
    assert reason in run(export(model()), "-o", "deploy").stdout.partition("cannot drive it")[2]
    assert not Path("deploy/genai_config.json").exists()


def test_a_static_cache_that_is_read_after_its_update_gets_no_configuration():
    model = rewrite(Decoder().build(), "--features", "static-cache").model
    change = helper.make_node("Sub", ["present.0.value", "past_key_values.0.value"], ["by"])
    model.graph.node.extend([change, helper.make_node("ReduceSum", ["by"], ["change"], keepdims=0)])
    model.graph.output.append(helper.make_tensor_value_info("change", TensorProto.FLOAT, []))
    assert "before all nodes have read it" in deploy(export(model))["genai"]["reason"]


def test_several_models_or_no_end_token_get_no_configuration():
    write(export(), {"config.json": {}})
    assert "eos_token_id" in deploy()["genai"]["reason"]
    save(Encoder().build(), "export/encoder.onnx")
    assert "several models" in deploy()["genai"]["reason"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("generation_config.json", '{"top_p": "high"}', "generation_config.json:1: 'top_p'"),
        ("generation_config.json", "{", "generation_config.json:1"),
        ("genai_config.json", "[]", "has no object 'model'"),
    ],
)
def test_a_faulty_configuration_is_named(name, content, cause):
    write(export(), {name: content})
    assert cause in refuse("export", "-o", "deploy")


def test_a_padded_batch_generates_as_its_rows_do():
    write(export(), {"generation_config.json": {"pad_token_id": 63, "eos_token_id": 62}})
    deploy()
    model = genai.Model("deploy")

    def first_tokens(rows):
        params = genai.GeneratorParams(model)
        params.set_search_options(batch_size=len(rows))
        generator = genai.Generator(model, params)
        generator.append_tokens(np.array(rows, np.int32))
        generator.generate_next_token()
        return list(generator.get_next_tokens())

    rows = [[5, 9, 4, 7], [8, 3]]
    assert first_tokens([rows[0], [*rows[1], 63, 63]]) == [first_tokens([r])[0] for r in rows]
