"""The includes follow the layout that docs/architecture.md describes."""

import re
from graphlib import TopologicalSorter

from support.cli import ROOT

FOLDERS = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
ORDER = re.findall(r"^\| `(src/\w+|passes)` \|", FOLDERS, re.MULTILINE)


def includes(*folders):
    """(file, included file) for the project's own headers, as paths from the root."""
    for folder in folders:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix not in (".c", ".h", ".cu", ".cuh"):
                continue
            for name in re.findall(r'^#include "(.*\.(?:h|cuh))"', path.read_text(), re.MULTILINE):
                for base in (".", "src", "kernels"):
                    if (ROOT / base / name).is_file():
                        yield path.relative_to(ROOT), (ROOT / base / name).relative_to(ROOT)


def folder_of(path):
    return "passes" if path.parts[0] == "passes" else "/".join(path.parts[:2])


def test_every_folder_is_in_the_table():
    folders = {f"src/{path.name}" for path in (ROOT / "src").iterdir()}
    assert sorted(ORDER) == sorted(folders | {"passes"})


def test_a_folder_includes_only_those_above_it():
    pairs = list(includes("src", "passes"))
    upward = [(a, b) for a, b in pairs if ORDER.index(folder_of(b)) > ORDER.index(folder_of(a))]
    assert pairs and upward == []


def test_no_pass_includes_another_or_the_report():
    pairs = list(includes("passes"))
    foreign = [
        (a, b)
        for a, b in pairs
        if (b.parts[0] == "passes" and b.name != "passes.h" and b.parent != a.parent)
        or b.name == "ledger.h"
    ]
    assert pairs and foreign == []


def test_kernels_share_only_the_abi():
    assert {folder_of(b) for _, b in includes("kernels") if b.parts[0] != "kernels"} == {"src/abi"}


def test_headers_form_no_circle():
    graph = {}
    for a, b in includes("src", "passes", "kernels"):
        graph.setdefault(a, set()).add(b)
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph) > 0
