"""A run that is ended at any point. Under Wine each call on a file is a message to Wine's server,
so strace can end the program at every one."""

import re
import shutil
import subprocess
from collections import deque
from contextlib import suppress
from math import inf
from pathlib import Path

import pytest
from support.cli import ROOT, save, snapshot
from support.decoder import Decoder
from support.foreign import EMULATOR, FOREIGN, foreign
from support.scenes import make_model, whole

long = pytest.mark.long


@pytest.fixture(autouse=True)
def own_drive(tmp_path):
    """A run looks into every folder above its output, so at a drive's root it has few steps."""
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


class Scene:
    """A run that is repeated from the same start. Its steps count from its first hidden file on.
    Opening, linking, renaming and removing each send a name, which makes them a writev()."""

    def __init__(self, args):
        self.args, self.before = args, snapshot()
        calls = traced(args, "--string-limit=500")
        self.after = snapshot()
        first = next(i for i, call in enumerate(calls) if b".rewrite-" in call)
        self.steps = range(first, len(calls) + 1)

    def interrupt(self, step, signal):
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, content in self.before.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content)
        traced(self.args, f"--inject=writev:signal={signal}:when={step}")

    def kill_everywhere(self, look, most_kills):
        """What `look` finds after each kill. It bisects down to the steps that change the files."""
        found, files = [], {}
        spans = deque([(self.steps[0], self.steps[-1])])
        while spans and len(found) < most_kills:
            low, high = spans.popleft()
            for step in {low, high} - files.keys():
                self.interrupt(step, "KILL")
                found.append(look())
                # Hidden names hold the id of the process.
                files[step] = (
                    found[-1],
                    sorted(re.sub(r"rewrite-\d+", "", name) for name in snapshot()),
                )
            if files[low] != files[high] and high - low > 1:
                spans += [(low, (low + high) // 2), ((low + high) // 2, high)]
        return found


def arguments(kind):
    output = "model.onnx" if "in-place" in kind else "out.onnx"
    if kind == "replacing":
        make_model(output, scale=2)
    return [make_model("model.onnx", external="inline" not in kind), "-o", output]


@pytest.mark.parametrize(
    ("kind", "most_kills"),
    [("in-place", 5)]
    + [
        pytest.param(kind, inf, marks=long)
        for kind in ("new", "replacing", "in-place", "in-place-inline")
    ],
)
def test_killed_at_any_point(kind, most_kills):
    args = arguments(kind)
    old = whole(args[-1])
    scene = Scene(args)
    new = whole(args[-1])
    found = scene.kill_everywhere(lambda: whole(args[-1]), most_kills)
    assert old != new and set(found) <= {old, new} and old in found
    assert new in found or kind == "new"


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("in-place", 2),
        pytest.param("new", 10, marks=long),
        pytest.param("in-place", 25, marks=long),
    ],
)
def test_ctrl_c_leaves_no_hidden_file(kind, count):
    scene, found = Scene(arguments(kind)), []
    for step in scene.steps[:: len(scene.steps) // count + 1]:
        scene.interrupt(step, "INT")
        found.append(snapshot())
        assert found[-1] in (scene.before, scene.after)
    assert scene.before in found


@long
def test_a_killed_run_leaves_the_old_folder_the_new_one_or_none():
    def look():
        assert Path("deploy").exists() or old in map(snapshot, Path().glob(".rewrite-*.old"))
        return snapshot("deploy")

    save(Decoder(layers=1).build(), "export/model.onnx")
    foreign("export", "-o", "deploy", "--quantize", "int8")
    old = snapshot("deploy")
    scene = Scene(["export", "-o", "deploy"])
    new = snapshot("deploy")
    found = scene.kill_everywhere(look, inf)
    assert old in found and new in found and all(each in (old, new, {}) for each in found)
