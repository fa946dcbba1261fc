"""Runs the binary that the environment variable REWRITE names."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("REWRITE", ROOT / "build/rewrite")).resolve()
LIBRARY = BINARY.parent / "kernels/librewrite_ops.so"
TRANSPOSED = ("--features", "transposed-matmul")
GQA = "GroupQueryAttention"
GUARD_NAMES = ("guard/", "broken assumption ")  # how the names of its nodes begin


def run(*args: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    command = [str(BINARY), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@dataclass
class Result:
    source: Path
    path: Path
    options: tuple[object, ...]
    stdout: str
    stderr: str

    @cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load(self.path, load_external_data=False)

    @property
    def ops(self) -> Counter[str]:
        return Counter(node.op_type for node in self.model.graph.node)

    def nodes(self, op: str) -> list[onnx.NodeProto]:
        return [node for node in self.model.graph.node if node.op_type == op]

    def attributes(self, op: str, name: str, default: Any = None) -> list[Any]:
        """The attribute's value on each node of a kind."""
        value = onnx.helper.get_attribute_value
        return [
            next((value(a) for a in node.attribute if a.name == name), default)
            for node in self.nodes(op)
        ]

    def initializer(self, name: str) -> onnx.TensorProto:
        return next(t for t in self.model.graph.initializer if t.name == name)

    def has_applied(self, name: str) -> bool:
        """Whether the summary says that a pass changed something."""
        row = re.search(f"^{name} +(.*)", self.stdout.partition("\n\n")[0], re.MULTILINE)
        return row is not None and not row[1].startswith(("not applied", "already applied"))

    def reason(self, name: str) -> str:
        """What --explain says about a pass; empty if it says nothing."""
        titles = (f"{name} did not rewrite", f"{name} has a note on")
        lines, inside = [], False
        for line in self.stdout.splitlines():
            inside = line.startswith(titles) or (inside and line.startswith(" "))
            lines += [line] * inside
        return "\n".join(lines)


def save(model: onnx.ModelProto, path: str | Path = "model.onnx") -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)


def rewrite(
    model: onnx.ModelProto | Path, *options: object, output: str | Path = "out.onnx"
) -> Result:
    source = model if isinstance(model, Path) else save(model)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    done = run(source, "-o", output, "--explain", *options)
    return Result(source, Path(output), options, done.stdout, done.stderr)


def snapshot(folder: str | Path = ".") -> dict[str, bytes]:
    """Every file under a folder, hidden ones too, with its bytes."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def refuse(*args: object, status: int = 2, **options: Any) -> str:
    """Runs a command that must fail and leave the folder as it was; returns its complaint."""
    before = snapshot()
    done = run(*args, status=status, **options)
    assert snapshot() == before
    assert done.stderr
    return done.stderr
