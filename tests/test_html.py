"""`--html`: the page as a browser shows it."""

import json
import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pytest
from support.checks import RUNTIME
from support.cli import GQA, TRANSPOSED, refuse, run, save
from support.decoder import Decoder, tiny
from support.graph import Graph

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
needs_browser = pytest.mark.skipif(not BROWSER, reason="needs chromium")
pytestmark = pytest.mark.usefixtures("short_context")

# The page allows no scripts, so it is measured from a page around it.
PROBE = """<!DOCTYPE html>
<iframe src="page.html" width="1200" height="900"></iframe>
<script>
onload = () => {
  const page = frames[0].document, all = (at, query) => [...at.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect().toJSON();
  const side = at => ({
    box: box(at),
    text: at.querySelector("pre").textContent,
    edges: all(at, "path").length,
    nodes: all(at, "g").map(node => ({
      label: node.querySelector("text").textContent,
      text: box(node.querySelector("text")),
      box: box(node.querySelector("rect")),
    })),
  });
  document.body.textContent = "FACTS " + encodeURIComponent(JSON.stringify({
    text: page.body.textContent,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tags: all(page, "*").map(element => element.localName),
    attributes: all(page, "*").flatMap(element => element.getAttributeNames()),
    passes: all(page, "#passes tr").map(row => [...row.cells].map(cell => cell.textContent)),
    changes: all(page, "section").map(at => ({
      title: at.querySelector("h3").textContent,
      before: side(at.querySelector(".before")),
      after: side(at.querySelector(".after")),
    })),
  })) + " END";
};
</script>"""


def browse() -> dict[str, Any]:
    """What the browser makes of page.html."""
    Path("probe.html").write_text(PROBE)
    command = [
        BROWSER,
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={Path('profile').resolve()}",
        "--dump-dom",
        Path("probe.html").resolve().as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    facts = re.search(r"FACTS (%\S+) END", done.stdout)
    assert facts, done.stderr
    return json.loads(unquote(facts[1]))


def overlap(a: dict, b: dict) -> bool:
    return all(a[x] < b[y] and b[x] < a[y] for x, y in (("left", "right"), ("top", "bottom")))


def assert_inert(page: dict[str, Any]) -> None:
    assert not {"script", "img", "link", "iframe", "object", "a", "b"} & set(page["tags"])
    assert not [name for name in page["attributes"] if re.match("on|src|href", name)]


@needs_browser
def test_page_draws_the_layer_before_and_after():
    run(save(Decoder(layers=6).build()), "--html", "page.html", "--report", "report.json")
    page, report = browse(), json.loads(Path("report.json").read_text())
    assert_inert(page)
    assert page["overflow"] == 0
    assert page["passes"][0] == ["Pass", "Applied", "Already in the input", "Not applied"]
    assert ["gqa", "6", "0", "0"] in page["passes"]
    assert len(page["changes"]) == len(report["diff"]["changes"])

    first = page["changes"][0]
    before, after = first["before"], first["after"]
    assert "gqa" in first["title"] and "layers 0-5" in first["title"]
    assert "Softmax" in [node["label"] for node in before["nodes"]]
    assert [node["label"] for node in after["nodes"]] == ["MatMul", GQA]
    assert (after["edges"], before["edges"] >= len(before["nodes"]) - 1) == (1, True)
    assert before["box"]["top"] == after["box"]["top"]
    assert before["box"]["right"] <= after["box"]["left"]
    for side in (change[name] for change in page["changes"] for name in ("before", "after")):
        assert len(side["nodes"]) == len(side["text"].splitlines())
        assert not any(overlap(a["box"], b["box"]) for a, b in combinations(side["nodes"], 2))
        for node in side["nodes"]:
            assert side["box"]["left"] <= node["box"]["left"] <= node["text"]["left"]
            assert node["text"]["right"] <= node["box"]["right"] <= side["box"]["right"]


@needs_browser
def test_names_stay_text():
    markup = "</title></pre></svg><script>alert(1)</script><img src=x onerror=f()><b>&amp;\"'"
    name = markup + "\x1b@"
    g = Graph()
    weight = g.weight(4, 4, name=name + "w")
    g.output(g.op(name, g.input(name, [name]), weight, domain=name, **{name: name}))
    hostile = Path("<b>&lt;.onnx")
    hostile.write_bytes(g.model().SerializeToString().replace(b"\x1b@", b"\x1b\xff"))
    run("diff", tiny(), hostile, "--html", "page.html", status=1)
    assert "\x1b" not in Path("page.html").read_text(encoding="utf-8")
    page = browse()
    assert_inert(page)
    assert hostile.name in page["text"]
    labels = [node["label"] for change in page["changes"] for node in change["after"]["nodes"]]
    assert labels == [markup + "\\x1b\\xff"]


def test_page_needs_no_other_file_and_is_always_the_same():
    source = tiny()
    for threads in (1, 3):
        run(source, "--html", f"{threads}.html", "--threads", threads, "--dry-run", *TRANSPOSED)
    page = Path("1.html").read_text()
    assert page == Path("3.html").read_text()
    assert "default-src 'none'" in page
    assert not re.search(r"https?:|url\(|@import|src=|href=", page)


def test_page_of_a_failed_run_gives_the_reasons():
    source = tiny("--dtype", "float32")
    run(source, "--ep", "cuda", "--require", "gqa", "--html", "page.html", status=1)
    assert "gqa did not rewrite layers 0-1" in Path("page.html").read_text()


def test_page_of_equal_models_says_so():
    run("diff", tiny(), "model.onnx", "--html", "page.html")
    assert "The models are the same." in Path("page.html").read_text()


def test_page_does_not_replace_either_model():
    a, b = tiny(path="a.onnx"), tiny("--external", path="b.onnx")
    for path in (a, b, "b.onnx.data"):
        assert str(path) in refuse("diff", a, b, "--html", path)


@needs_browser
def test_page_has_the_verification_and_the_quality():
    options = ("--quantize", "int4", "--verify", "--max-kl", "1e-6", "--ort-lib", RUNTIME)
    run(tiny(), *options, "--html", "page.html", "--report", "report.json", status=1)
    page, verified = browse(), json.loads(Path("report.json").read_text())["verify"]
    assert_inert(page)
    assert page["overflow"] == 0
    quality = verified["quality"]
    for text in (verified["runtime"], f"{quality['kl']:.3g}", f"{quality['top1']:.1%}", "--max-kl"):
        assert text in page["text"]
    assert all(row["name"] in page["text"] for row in verified["scenarios"] + verified["trials"])
