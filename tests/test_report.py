"""`--report`, `--json`, `--dry-run` and `--strict`, and other people's text in every output."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import pytest
from support.cli import ROOT, TRANSPOSED, refuse, run, save, snapshot
from support.decoder import Decoder, tiny, window

LIBRARY = ("--ort-lib", max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")))
HOSTILE = {
    "control": b"\x1b[2J\x07\r\n\x7f",
    "invalid": b"\xff\xc0\xaf\xed\xa0\x80\xe2",
    "unicode": "\x9b\u202e\u2028".encode(),
    "quotes": b'"\\%s%n<b>',
}

pytestmark = pytest.mark.usefixtures("short_context")


def report(*args: object, status: int = 0) -> dict:
    return json.loads(run(*args, "--report", "-", status=status).stdout)


def keys(item: Any) -> Iterator[str]:
    if isinstance(item, dict):
        for key, value in item.items():
            yield key
            yield from keys(None if key in ("opsets", "by_type") else value)
    elif isinstance(item, list):
        for value in item:
            yield from keys(value)


def strings(item: Any) -> Iterator[str]:
    if isinstance(item, str):
        yield item
    elif isinstance(item, dict | list):
        for value in [*item, *item.values()] if isinstance(item, dict) else item:
            yield from strings(value)


def test_report_states_the_facts():
    source = tiny("--external")
    document = report(source, "-o", "out.onnx", *TRANSPOSED)
    sizes = {name: len(content) for name, content in snapshot().items()}
    expected = {
        "version": 1,
        "ok": True,
        "failures": [],
        "warnings": [],
        "written": True,
        "input": "model.onnx",
        "ep": "cuda",
        "min_ort_version": "1.24",
        "files": [{"path": name, "bytes": sizes[name]} for name in ("out.onnx", "out.onnx.data")],
    }
    assert {key: document[key] for key in expected} == expected
    assert document["bytes"]["before"] == sizes["model.onnx"] + sizes["model.onnx.data"]
    rows = {row["name"]: (row["taken"], row["already"], row["left"]) for row in document["passes"]}
    assert rows["gqa"] == rows["pack-qkv"] == (2, 0, 0)
    assert document["assumptions"] and all(row["id"] for row in document["assumptions"])
    again = {row["name"]: row for row in report("out.onnx", *TRANSPOSED)["passes"]}
    assert (again["gqa"]["taken"], again["gqa"]["already"]) == (0, 2)


def test_stdout_holds_only_the_report():
    source = tiny("--dtype", "float32")
    options = ("--diff", "--explain", "--verify", *LIBRARY, "--html", "page.html", *TRANSPOSED)
    done = run(source, *options, "--report", "-")
    document = json.loads(done.stdout)
    assert document["verify"]["same"] and not document["diff"]["same"]
    assert document["warnings"][0] in done.stderr
    assert run(source, *options, "--report", "report.json").stdout
    assert Path("report.json").read_text() == done.stdout


def test_page_cannot_go_to_stdout():
    source = tiny()
    assert "needs a file name" in refuse(source, "--report", "-", "--html", "-")
    assert "needs a file name" in refuse("diff", source, source, "--json", "--html", "-")


def test_documents_are_the_same_whatever_the_threads_or_folder():
    outcomes = []
    for threads in (1, 2, 7):
        folder = tiny("--external", path=f"{'d' * threads}/model.onnx").parent
        pair = "model.onnx", "model.rewritten.onnx"
        commands = [
            (pair[0], "--diff", "--verify", *LIBRARY, "--report", "-", "--threads", threads),
            ("diff", *pair, "--json"),
            ("verify", *pair, "--json", *LIBRARY),
            ("inspect", pair[1], "--json"),
        ]
        outcomes.append([run(*c, cwd=folder, status=int(c[0] == "diff")).stdout for c in commands])
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_every_document_has_a_version_and_documented_keys():
    source = save(Decoder(rules=(window(4),)).build())
    documents = [
        report(source, "-o", "out.onnx", "--diff", "--verify", *LIBRARY),
        report(source, "--ep", "cuda", "--dry-run"),
        report(source, "--quantize", "int8"),
        json.loads(run("diff", source, "out.onnx", "--json", status=1).stdout),
        json.loads(run("verify", source, "out.onnx", "--json", *LIBRARY).stdout),
        json.loads(run("inspect", "out.onnx", "--json", "--graph").stdout),
    ]
    documented = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs/json.md").read_text()))
    assert [document["version"] for document in documents] == [1] * 6
    assert set(keys(documents)) - documented == set()


def test_dry_run_writes_nothing_and_predicts_the_files():
    source = tiny("--external")
    before = snapshot()
    assert "would write" in run(source, "--dry-run").stdout
    predicted = report(source, "--dry-run")
    assert snapshot() == before
    assert predicted["written"] is False
    assert report(source) == predicted | {"written": True}


def test_strict_fails_on_a_warning_and_still_reports():
    source = tiny("--dtype", "float32")
    assert "--strict" in refuse(source, "--strict", *TRANSPOSED, status=1)
    document = report(source, "--strict", *TRANSPOSED, status=1)
    assert (document["ok"], document["written"]) == (False, False)
    assert document["warnings"] and "--strict" in document["failures"][0]
    assert report(source, "--strict")["ok"]


@pytest.mark.parametrize("option", ["--report", "--html"])
@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("model.onnx", "a file of the model"),
        ("model.onnx.data", "a file of the model"),
        ("out.onnx", "named for the result"),
        ("./out.onnx.data", "named for the result"),
        ("missing/report", "No such file"),
    ],
)
def test_a_report_never_takes_the_place_of_a_model(option, path, reason):
    assert reason in refuse(tiny("--external"), "-o", "out.onnx", option, path)


def test_report_and_page_cannot_share_a_file():
    assert "named for both" in refuse(tiny(), "--report", "review", "--html", "./review")


def is_text(text: str) -> bool:
    unsafe = (c for c in text if unicodedata.category(c) in ("Cc", "Cs", "Zl") or c == "\u202e")
    return not any(unsafe)


@pytest.mark.parametrize("kind", HOSTILE)
def test_names_stay_text(kind):
    hostile = b"<<" + HOSTILE[kind] + b">>"
    mark = "@" * len(hostile)
    paths = []
    for name, seed in (("a", 1), ("b", 2)):
        model = Decoder(layers=1, batch=mark, scale=seed).build()
        graph = model.graph
        graph.name = model.producer_name = mark + name
        model.metadata_props.add(key=mark, value=mark + name)
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name += mark
        for node in graph.node:
            node.name += mark
            for field in (node.input, node.output):
                field[:] = [x + mark for x in field]
        if name == "b":
            model.opset_import.add(domain=mark, version=1)
            graph.node.add(op_type=mark, domain=mark, input=[graph.input[0].name], output=[mark])
            graph.node[-1].attribute.add(name=mark, s=mark.encode(), type="STRING")
            graph.output.add(name=mark)
        paths.append(Path((name.encode() + hostile).decode(errors="surrogateescape")))
        paths[-1].write_bytes(model.SerializeToString().replace(mark.encode(), hostile))
    a, b = paths
    commands = [
        (0, "inspect", b),
        (0, "inspect", b, "--graph"),
        (1, "diff", a, b),
        (2, "verify", a, b, *LIBRARY),
        (0, a, "--diff", "--explain", "--ep", "cuda"),
        (1, b, "--diff", "--require", "gqa", "--ep", "cuda"),
    ]
    for status, *args in commands:
        done = run(*args, status=status, encoding="utf-8")
        lines = (done.stdout + done.stderr).split("\n")
        assert any("<<" in line for line in lines)
        assert all(is_text(line) and line.count("<<") == line.count(">>") for line in lines), args
        if status < 2:
            form = ("--json",) if isinstance(args[0], str) else ("--report", "-")
            document = json.loads(run(*args, *form, status=status, encoding="utf-8").stdout)
            texts = document.pop("graph", "").split("\n") + list(strings(document))
            assert any("<<" in text for text in texts)
            assert all(map(is_text, texts))
