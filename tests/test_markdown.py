"""`--markdown`: the page as a CommonMark parser with tables reads it."""

import json
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token
from support.checks import RUNTIME
from support.cli import GQA, refuse, run, save
from support.decoder import tiny
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")

PAGE = ("--markdown", "page.md")
VERIFY = ("--verify", "--ort-lib", RUNTIME)
MARKUP = "<img src=x> [a](b) `c` ``` | *d* _e_ @someone #12 www.example.com &amp; $f$ \\\n# g"


def parsed() -> list[Token]:
    blocks = MarkdownIt("commonmark").enable("table").parse(Path("page.md").read_text())
    return [token for block in blocks for token in (block, *(block.children or []))]


def contents(kind: str) -> list[str]:
    return [token.content for token in parsed() if token.type == kind]


def table_rows() -> list[list[str]]:
    rows, is_in_row = [], False
    for token in parsed():
        if token.type in ("tr_open", "tr_close"):
            is_in_row = token.type == "tr_open"
            rows += [[]] if is_in_row else []
        elif is_in_row and token.type == "inline":
            rows[-1].append("".join(child.content for child in token.children))
    return rows


def test_page_has_the_summary_the_checks_and_the_diff():
    source = tiny()
    summary = run(source, *PAGE, *VERIFY, "--require", "gqa", "--strict", "--report", "r.json")
    diff = run(source, "--dry-run", "--quiet", "--diff").stdout
    shown_summary, shown_diff = contents("fence")
    assert shown_diff == diff and GQA in diff
    assert set(shown_summary.splitlines()) <= set(summary.stdout.splitlines())
    assert "fused attention in both layers" in shown_summary
    assert "All checks passed." in contents("text")
    rows = {row[0]: row[1:] for row in table_rows()}
    assert rows["--verify"] == rows["--strict"] == rows["--require gqa"] == ["passed"]
    for scenario in json.loads(Path("r.json").read_text())["verify"]["scenarios"]:
        assert rows[scenario["name"]][:2] == ["same", f"{scenario['error']:.1e}"]


def test_page_of_a_failed_run_says_which_check_failed():
    run(tiny(), *PAGE, *VERIFY, "--quantize", "int4", "--max-kl", "1e-6", status=1)
    assert "All checks passed." not in contents("text")
    assert any(row[0] == "--max-kl 1e-06" and "FAILED" in row[1] for row in table_rows())
    assert not Path("model.rewritten.onnx").exists()


def with_names(factor: float, path: str) -> Path:
    g = Graph()
    scale = g.constant(np.full(4, factor, np.float32))
    g.output(g.Mul(g.input(MARKUP + "x", ["n", 4]), scale, out=MARKUP), ["n", 4])
    if factor == 1:
        g.output(g.Neg(MARKUP, out=MARKUP + "y"), ["n", 4])
    return save(g.model(), path)


@pytest.mark.parametrize("command", [("diff",), ("verify", "--ort-lib", RUNTIME)])
def test_names_stay_text(command):
    a, b = with_names(1, "<b>`a`|@someone.onnx"), with_names(2, "[b](c).onnx")
    run(*command, a, b, *PAGE, status=1)
    kinds = {token.type for token in parsed()}
    assert not kinds & {"html_inline", "html_block", "image", "link_open", "em_open"}
    assert [t.tag for t in parsed() if t.type == "heading_open"].count("h1") == 0
    assert contents("code_inline")[:2] == [str(a), str(b)]
    assert not any(mark in text for text in contents("text") for mark in ("@", "#", "www.", "$"))
    assert any(MARKUP[:60] in text for text in contents("code_inline") + contents("fence"))


def test_a_long_diff_is_cut_to_fit_a_comment():
    paths = []
    for side in (0, 1):
        g = Graph()
        for i in range(1500):
            y = g.LeakyRelu(g.input(f"x{i}", [4]), alpha=float(i + side * 5000), out=f"y{i}")
            g.output(y, [4])
        paths.append(save(g.model(), f"{side}.onnx"))
    assert len(run("diff", *paths, *PAGE, status=1).stdout) > 65536
    assert len(Path("page.md").read_text()) < 65536
    assert any("cut short" in text for text in contents("text"))


def test_page_does_not_replace_a_model():
    source = tiny()
    assert str(source) in refuse(source, "--markdown", source)
    assert str(source) in refuse("verify", source, source, "--markdown", source)
