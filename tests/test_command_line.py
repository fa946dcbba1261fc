"""Options, streams and exit statuses."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.checks import assert_same_generation
from support.cli import BINARY, GQA, TRANSPOSED, refuse, rewrite, run, save, snapshot
from support.decoder import Decoder, tiny


def test_help_and_version():
    assert run("-h").stdout == run("--help").stdout
    assert run("--help").stdout.startswith("Usage: rewrite")
    assert re.fullmatch(r"rewrite \d+\.\d+\.\d+\n", run("--version").stdout)


def test_default_output_lies_beside_the_input():
    done = run(tiny("--external", path="in/a.b.onnx"), "-q")
    assert (done.stdout, done.stderr) == ("", "")
    assert {"in/a.b.rewritten.onnx", "in/a.b.rewritten.onnx.data"} < set(snapshot())


def test_dry_run_writes_nothing():
    source = tiny("--external")
    before = snapshot()
    assert "fused attention in both layers" in run(source, "--dry-run").stdout
    assert snapshot() == before


@pytest.mark.parametrize(
    ("arguments", "mentioned"),
    [
        ("--bogus", "--bogus"),
        ("--output", "--output"),
        ("second.onnx", "one model"),
        ("--features bogus", "transposed-matmul"),
        ("--features gqa", "transposed-matmul"),
        ("--skip bogus", "pack-qkv"),
        ("--only gqa,bogus", "pack-qkv"),
        ("--require bogus", "pack-qkv"),
        ("--ep bogus", "webgpu"),
        ("--ep-file absent.json", "absent.json"),
        ("--ort-version new", "--ort-version"),
        ("--padding left", "--padding"),
        ("--threads 0", "--threads"),
        ("--threads 2x", "--threads"),
        ("--max-seq-len -1", "--max-seq-len"),
        ("--max-seq-len 99999999999999999999", "--max-seq-len"),
        ("-o absent/out.onnx", "absent"),
        ("-o .", "folder"),
    ],
)
def test_usage_error_says_what_is_wrong(arguments, mentioned):
    assert mentioned in refuse(tiny(), *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "mentioned"),
    [("", "one model"), ("list", "one of eps"), ("list bogus", "not 'bogus'")],
)
def test_incomplete_command(arguments, mentioned):
    assert mentioned in refuse(*arguments.split())


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("features", "transposed-matmul"),
        ("passes", "gqa pack-qkv transposed-matmul fold-initializers"),
        ("eps", "cpu cuda dml webgpu trt-rtx mlx openvino qnn onnx-standard"),
    ],
)
def test_list_as_text_and_as_json(topic, expected):
    names = [item["name"] for item in json.loads(run("list", topic, "--json").stdout)[topic]]
    assert set(expected.split()) <= set(names)
    assert re.findall(r"^\S+", run("list", topic).stdout, re.MULTILINE) == names


def test_each_pass_is_right_alone_and_may_be_skipped():
    source = save(Decoder(weights="checkpoint", biased="qkv", layers=1).build())
    for item in json.loads(run("list", "passes", "--json").stdout)["passes"]:
        for option in ("--only", "--skip"):
            result = rewrite(source, option, item["name"], "--max-seq-len", 64)
            runs_gqa = item["name"] == "gqa" if option == "--only" else item["name"] != "gqa"
            assert result.ops[GQA] == (1 if runs_gqa else 0), (option, item["name"])
            assert_same_generation(result)


def test_lists_may_be_repeated_and_in_any_order():
    source = tiny()
    one = rewrite(source, "--skip", "gqa,silu", *TRANSPOSED, output="one.onnx")
    two = rewrite(source, *TRANSPOSED, "--skip=silu", "--skip", "gqa", *TRANSPOSED)
    assert one.ops[GQA] == 0
    assert one.model == two.model


def test_require_counts_work_that_is_already_done():
    options = ("--require", "gqa,pack-qkv,transposed-matmul", *TRANSPOSED)
    first = rewrite(tiny(), *options, output="first.onnx")
    assert rewrite(first.path, *options).model == first.model


@pytest.mark.parametrize("options", [("gelu",), ("gqa", "--ep", "qnn")], ids=["none", "refused"])
def test_require_fails_without_writing(options):
    Path("model.rewritten.onnx").write_text("keep")
    assert options[0] in refuse(tiny(), "--require", *options, status=1)


def test_feature_that_a_named_ep_lacks_warns_and_fails_only_if_strict():
    source, options = tiny(), ("--ep", "cpu", *TRANSPOSED)
    assert "--strict" in refuse(source, *options, "--strict", status=1)
    plain, result = (
        rewrite(source, "--strict", output="plain.onnx"),
        rewrite(source, *options, "-q"),
    )
    assert "warning" in result.stderr
    assert "transposed-matmul" in result.stderr
    assert result.model == plain.model


@pytest.mark.parametrize("no_color", [{}, {"NO_COLOR": "1"}], ids=["colour", "no-colour"])
def test_colour_on_a_terminal_respects_no_color(no_color):
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run([BINARY, "absent.onnx"], stderr=stderr, env=environment | no_color)
        assert (b"\x1b[" in shown.read(1000)) == (not no_color)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("static-cache", ("--features", "static-cache")),
        ("quantize", ("--quantize", "int4")),
        ("dtype", ("--dtype", "f16")),
    ],
)
@pytest.mark.parametrize("ep", ["cpu", "onnx-standard"])
def test_skipped_pass_leaves_no_trace(name, options, ep):
    plain = rewrite(Decoder().build(), "--ep", ep, "--max-seq-len", 64, output="a/m.onnx")
    skipped = rewrite(plain.source, *plain.options, *options, "--skip", name, output="b/m.onnx")
    assert skipped.model == plain.model


def test_help_and_the_man_page_have_every_option():
    options = json.loads(run("list", "options", "--json").stdout)["options"]
    texts = run("--help").stdout, run("--manual").stdout.replace("\\-", "-")
    assert len(options) > 40
    assert all(f"--{option['name']}" in text for option in options for text in texts)
    assert max(map(len, texts[0].splitlines())) <= 100


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("--features static-cache,spl", ["static-cache,split-k"]),
        ("--dtype b", ["bf16"]),
        ("--quantize mx", ["mxfp4", "mxfp8"]),
        ("model.onnx --quantize-", ["--quantize-as", "--quantize-exclude"]),
        ("--quantize = mx", ["mxfp4", "mxfp8"]),  # bash splits words at the sign, and zsh does not
        ("--dtype =", ["bf16", "f16", "f32"]),
        ("--skip=gqa,sil", ["--skip=gqa,silu"]),
        ("ins", ["inspect"]),
        ("a", ["a model.onnx"]),
        ("-o ins", []),
    ],
)
def test_completion(words, offered):
    Path("a model.onnx").touch()
    script = run("--completion").stdout
    script += f"COMP_WORDS=(rewrite {words}); COMP_CWORD={len(words.split())}; _rewrite\n"
    printed = subprocess.check_output(["bash", "-c", script + 'printf "%s\\n" "${COMPREPLY[@]}"'])
    assert sorted(filter(None, printed.decode().splitlines())) == offered
