"""Runs the command, and turns its JSON into results and its statuses into exceptions."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx_rewrite._options import (
    DiffOptions,
    File,
    InspectOptions,
    Names,
    RewriteOptions,
    VerifyOptions,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

FOLDER = Path(__file__).parent
COMMAND = FOLDER / ("rewrite.exe" if sys.platform == "win32" else "rewrite")
SUCCESS, CHECK_FAILED = 0, 1
Document = dict[str, Any]


class RewriteError(Exception):
    """A bad argument, a bad file or failed I/O. Nothing was written."""


class CheckFailed(RewriteError):
    """`require`, `strict` or a verification said no. `result` is the JSON, which says why."""

    def __init__(self, message: str, result: Document) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class RewriteWarning(UserWarning):
    """A warning of the command."""


def environment() -> dict[str, str]:
    """`verify` asks Python for ONNX Runtime: this environment's, even if it is not activated."""
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return {**os.environ, "PATH": path}


def words_for(options: Mapping[str, object], known: type) -> Iterator[str]:
    for keyword, given in options.items():
        if keyword not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        if keyword == "ort_version" and isinstance(given, float):
            raise TypeError("ort_version must be a string, since 1.30 is 1.3 as a number")
        option = "--" + keyword.replace("_", "-")
        values = list(given) if isinstance(given, (list, tuple, set)) else [given]
        # An empty list must not turn a gate off; the command refuses it.
        for value in values or [""] * (keyword in ("require", "only")):
            if value is True:
                yield option
            elif isinstance(value, (bytes, os.PathLike)):
                yield from (option, os.fsdecode(value))
            elif value is not None and value is not False:
                yield from (option, str(value))


def operand(path: File) -> str:
    """A model may be named like a command."""
    name = os.fsdecode(path)
    return f"./{name}" if name in ("inspect", "diff", "verify", "list") else name


def run(words: list[str], paths: Sequence[File]) -> tuple[int, str]:
    command = [str(COMMAND), *words, "--", *map(operand, paths)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment(), encoding="utf-8"
    ) as process:
        try:
            printed, messages = process.communicate()
        finally:
            # Unlike a kill, this lets an interrupted command remove its hidden files. Windows has
            # only a kill, but there Ctrl+C has reached the command too.
            if sys.platform != "win32":
                process.terminate()
    errors = []
    for line in messages.splitlines():
        if line.startswith("rewrite: warning: "):
            warnings.warn(line.removeprefix("rewrite: warning: "), RewriteWarning, stacklevel=3)
        else:
            errors.append(line.removeprefix("rewrite: error: "))
    if process.returncode not in (SUCCESS, CHECK_FAILED):
        raise RewriteError("\n".join(errors) or f"rewrite ended with status {process.returncode}")
    return process.returncode, printed


def find_tokenizer(model: File) -> Path:
    path = Path(model).absolute()
    folder = path if path.is_dir() else path.parent
    for candidate in (folder / "tokenizer.json", folder.parent / "tokenizer.json"):
        if candidate.exists():
            return candidate
    raise RewriteError(f"{folder}: has no tokenizer.json; name one with tokenizer=")


@contextmanager
def tokens_of(
    text: Names | None, tokenizer: File | None, model: File, options: Mapping[str, object]
) -> Iterator[list[str]]:
    """The words that pass the text's token ids, a sequence for each string."""
    if text is None:
        yield []
        return
    if options.get("tokens"):
        raise TypeError("text and tokens exclude each other")
    from tokenizers import Tokenizer

    path = Path(tokenizer or find_tokenizer(model))
    try:
        whole_text = {"padding": None, "truncation": None}
        encoder = Tokenizer.from_str(json.dumps(json.loads(path.read_bytes()) | whole_text))
        # transformers holds tokenizers below 1.0, which added this step.
        encoder = encoder.compile() if hasattr(encoder, "compile") else encoder
    except Exception as error:  # it raises nothing narrower
        raise RewriteError(f"{path}: {error}") from error
    encodings = [encoder.encode(each) for each in ([text] if isinstance(text, str) else text)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tokens.json")
        file.write_text(json.dumps([encoding.ids for encoding in encodings]))
        yield ["--tokens", str(file)]


def rewrite(
    path: File,
    *,
    text: Names | None = None,
    tokenizer: File | None = None,
    **options: Unpack[RewriteOptions],
) -> Document:
    """Rewrites a model or a folder. `text` is for `calibrate` and `verify`."""
    with tokens_of(text, tokenizer, path, options) as ids:
        status, printed = run(["--report", "-", *ids, *words_for(options, RewriteOptions)], [path])
    result: Document = json.loads(printed)
    if status == CHECK_FAILED:
        raise CheckFailed("\n".join(result["failures"]), result)
    return result


def inspect(path: File, **options: Unpack[InspectOptions]) -> Document:
    """Describes a model, or those of a folder."""
    _, printed = run(["inspect", "--json", *words_for(options, InspectOptions)], [path])
    return dict(json.loads(printed))


def diff(a: File, b: File, **options: Unpack[DiffOptions]) -> Document:
    """Compares graphs. A difference is a result, and raises nothing."""
    _, printed = run(["diff", "--json", *words_for(options, DiffOptions)], [a, b])
    return dict(json.loads(printed))


def verify(
    a: File,
    b: File,
    *,
    text: Names | None = None,
    tokenizer: File | None = None,
    **options: Unpack[VerifyOptions],
) -> Document:
    """Runs both models, and raises CheckFailed unless they agree."""
    with tokens_of(text, tokenizer, a, options) as ids:
        words = ["verify", "--json", *ids, *words_for(options, VerifyOptions)]
        status, printed = run(words, [a, b])
    result: Document = json.loads(printed)
    if status == CHECK_FAILED:
        raise CheckFailed(f"{os.fspath(b)} does not agree with {os.fspath(a)}", result)
    return result
