"""A run that is ended at any point. Under Wine each call on a file is a message to Wine's server,
so strace can end the program at every one."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support.cli import ROOT, snapshot
from support.folders import export
from support.foreign import EMULATOR, FOREIGN, foreign
from support.scenes import make_model, whole

long = pytest.mark.long


@pytest.fixture(autouse=True)
def own_drive(tmp_path):
    """A run looks into every folder above its output. At a drive's root its steps are few and fixed."""
    for letter in "efghijklmnopqrstuvwxy":
        drive = ROOT / f".cross/wine/dosdevices/{letter}:"
        with suppress(FileExistsError):
            drive.symlink_to(tmp_path)
            break
    yield
    drive.unlink()


def traced(args, *options):
    """The calls of a run."""
    log = Path.cwd().with_suffix(".log")
    tracer = ["strace", "--trace=writev", f"--output={log}", *options]
    command = [*tracer, EMULATOR, FOREIGN, "--threads=1", *args]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=30)
    return re.findall(rb"writev\(.*", log.read_bytes())


def interrupted_runs(args, signal, stride):
    """From the first hidden file on, with the folder set back before each. Opening, linking, renaming
    and removing each send a name, which makes them a writev()."""
    before = snapshot()

    def set_back():
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, content in before.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content)

    calls = traced(args, "--string-limit=500")
    first = next(i for i, call in enumerate(calls) if b".rewrite-" in call)
    after = snapshot()
    for number in range(len(calls), first - 1, -stride):
        set_back()
        traced(args, f"--inject=writev:signal={signal}:when={number}")
        yield before, after


def arguments(kind):
    output = "model.onnx" if "in-place" in kind else "out.onnx"
    if kind == "replacing":
        make_model(output, scale=2)
    return [make_model("model.onnx", external="inline" not in kind), "-o", output]


KINDS = [
    pytest.param(kind, 1, marks=long)
    for kind in ("new", "replacing", "in-place", "in-place-inline")
]


@pytest.mark.parametrize(("kind", "stride"), [*KINDS, ("in-place", 17)])
def test_killed_at_any_point(kind, stride):
    args = arguments(kind)
    old, seen = whole(args[-1]), []
    for _ in interrupted_runs(args, "KILL", stride):
        seen.append(whole(args[-1]))
    foreign(*args)
    assert set(seen) == {old, whole(args[-1])} and len(set(seen)) == 2


@pytest.mark.parametrize(("kind", "stride"), [*KINDS[::2], ("in-place", 37)])
def test_ctrl_c_leaves_no_hidden_file(kind, stride):
    stopped = 0
    for before, after in interrupted_runs(arguments(kind), "INT", stride):
        assert snapshot() in (before, after)
        stopped += snapshot() == before
    assert stopped


@long
def test_a_killed_run_leaves_the_old_folder_the_new_one_or_none():
    foreign(export(), "-o", "deploy", "--quantize", "int8")
    old, seen = snapshot("deploy"), []
    for _ in interrupted_runs(["export", "-o", "deploy"], "KILL", 3):
        seen.append(snapshot("deploy"))
        assert seen[-1] or old in map(snapshot, Path().glob(".rewrite-*.old"))
    foreign("export", "-o", "deploy")
    new = snapshot("deploy")
    assert old in seen and new in seen and all(each in (old, new, {}) for each in seen)
