"""Whatever befalls a run, the output's name leads to the whole old model or the whole new one."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest
from support.cli import BINARY, TRANSPOSED, run, snapshot
from support.decoder import tiny
from support.faults import calls_of, outcome, paused, run_with
from support.scenes import make_model, whole

WRITES = "pwrite64|copy_file_range|fallocate|ftruncate|fsync|rename(at2?)?|(un)?link(at)?"
NO_HARD_LINKS = "?link,linkat:error=EPERM"


class Scene:
    """A folder in which one run can be repeated from the same start."""

    def __init__(self, kind):
        self.output = "model.onnx" if "in-place" in kind else "out.onnx"
        self.args = [make_model("model.onnx", external="inline" not in kind), "-o", self.output]
        self.faults = [NO_HARD_LINKS] * ("no-hard-links" in kind)
        if kind == "replacing":
            make_model(self.output, scale=2)
        self.before, self.old = snapshot(), whole(self.output)
        self.calls = calls_of(self.args, *self.faults)
        self.after, self.new = snapshot(), whole(self.output)
        assert self.new != self.old and not list(Path().glob(".*"))

    def each(self, names):
        """The calls on the folder or its files, with the folder set back before each."""
        ours = re.compile(rf"\.rewrite-|<{re.escape(os.getcwd())}")
        calls = [c for c in self.calls if re.fullmatch(names, c.name) and ours.search(c.text)]
        assert calls
        for call in (c for c in calls if "INJECTED" not in c.text):
            for path in Path().iterdir():
                path.unlink()
            for name, content in self.before.items():
                Path(name).write_bytes(content)
            yield call


@pytest.mark.parametrize(
    "kind", ["new", "replacing", "in-place", "in-place-inline", "in-place-no-hard-links"]
)
def test_killed_at_every_write(kind):
    scene, seen = Scene(kind), set()
    for call in scene.each(WRITES):
        done = run_with(scene.args, *scene.faults, call.inject("signal=KILL"))
        assert done.returncode == -signal.SIGKILL, call
        seen.add(whole(scene.output))
        assert seen <= {scene.old, scene.new}, call
        if whole(scene.output) == scene.new:
            onnxruntime.InferenceSession(scene.output)
            run(*scene.args)
            assert scene.after.items() <= snapshot().items(), call
    assert scene.old in seen and (scene.new in seen or kind == "new")


@pytest.mark.parametrize("kind", ["new", "in-place"])
def test_interrupted_at_every_write(kind):
    scene = Scene(kind)
    for call in scene.each(WRITES):
        assert run_with(scene.args, call.inject("signal=INT")).returncode == -signal.SIGINT, call
        assert snapshot() in (scene.before, scene.after), call


def test_second_signal_in_mid_commit():
    scene = Scene("in-place")
    for call in scene.each("rename(at2?)?"):
        again = "?unlink,unlinkat:signal=TERM"
        done = run_with(scene.args, call.inject("signal=INT", onwards=True), again)
        assert done.returncode in (-signal.SIGINT, -signal.SIGTERM), call
        assert snapshot() == scene.after, call


@pytest.mark.parametrize("name", ["HUP", "TERM", "USR1", "ALRM"])
def test_other_signals_clean_up_too(name):
    scene = Scene("replacing")
    call = next(scene.each("fsync"))
    done = run_with(scene.args, call.inject(f"signal={name}"))
    assert (done.returncode, snapshot()) == (-signal.Signals[f"SIG{name}"], scene.before)


def test_every_thread_is_interrupted():
    source = tiny("--external", "--folded", "--layers", "8")
    before, args = snapshot(), [source, "-o", source, *TRANSPOSED]
    done = run_with(args, "pwrite64:signal=INT", "?unlink,unlinkat:signal=TERM", threads=4)
    assert done.returncode in (-signal.SIGINT, -signal.SIGTERM) and snapshot() == before


@pytest.mark.parametrize("kind", ["new", "in-place", "in-place-no-hard-links"])
def test_disk_fills_at_every_write(kind):
    scene = Scene(kind)
    for call in scene.each("pwrite64|copy_file_range|fallocate|ftruncate|fsync|rename(at2?)?"):
        done = run_with(scene.args, *scene.faults, call.inject("error=ENOSPC", onwards=True))
        if done.returncode == 0:
            assert call.name == "copy_file_range" or ".rewrite-" not in call.text
            assert snapshot() == scene.after, call
            continue
        assert done.returncode == 2 and "No space left" in done.stderr, call
        if snapshot() != scene.before:
            (kept,) = Path().glob(".*")
            assert kept.name in done.stderr and whole(scene.output) == scene.new, call
            onnx.load(scene.output)


def test_write_error_that_comes_only_on_closing():
    scene = Scene("new")
    for call in scene.each("close"):
        if ".rewrite-" in call.text:
            done = run_with(scene.args, call.inject("error=EDQUOT"))
            assert (done.returncode, snapshot()) == (2, scene.before), call


@pytest.mark.parametrize("kind", ["closed", "broken-pipe", "full"])
def test_stdout_that_takes_nothing(kind):
    source = make_model("model.onnx")
    before, (reader, writer) = snapshot(), os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, open("/dev/full", "w") as full:
        streams = {
            "closed": {"preexec_fn": lambda: os.close(1)},
            "broken-pipe": {"stdout": pipe},
            "full": {"stdout": full},
        }
        command = [BINARY, source, "-o", source]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **streams[kind])
    assert (done.returncode, snapshot()) == (2, before)
    assert "standard output" in done.stderr


def test_closed_streams_do_not_end_up_in_the_model():
    scene = Scene("new")
    run(*scene.args, "-q", "--ort-version", "1.10")
    expected = snapshot()
    run(*scene.args, "-q", "--ort-version", "1.10", preexec_fn=lambda: os.closerange(0, 3))
    assert snapshot() == expected


@pytest.mark.parametrize("victim", ["model.onnx", "model.onnx.data"])
def test_input_shortened_in_mid_run(victim):
    # A run that replaces files also reads the folders above, so its reads have no fixed numbers.
    scene = Scene("new")
    # Once the summary is printed, the input is no longer needed.
    del scene.calls[[call.name for call in scene.calls].index("write") :]
    for call in scene.each("pread64|copy_file_range"):
        with paused(scene.args, call) as process:
            os.truncate(victim, len(scene.before[victim]) // 2)
            shortened = snapshot()
        status, complaint = outcome(process)
        assert status == 2 and victim in complaint, call
        assert snapshot() == {k: v for k, v in shortened.items() if not k.startswith(".")}, call


def is_locked():
    folder = os.open(".", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(folder)
    return False


def test_second_run_overtakes_the_first_at_every_step():
    other = make_model("other.onnx", scale=3)
    run(other, "-o", "out.onnx")
    others = whole("out.onnx")
    for path in Path().glob("out.*"):
        path.unlink()
    scene = Scene("replacing")
    for call in scene.each("flock|fsync|rename(at2?)?|link(at)?"):
        with paused(scene.args, call) as first:
            must_wait = is_locked()
            second = subprocess.Popen([BINARY, other, "-q", "-o", "out.onnx"])
            assert must_wait or second.wait() == 0
        assert (outcome(first), second.wait()) == ((0, ""), 0), call
        assert whole("out.onnx") in (scene.new, others) and not list(Path().glob(".*")), call


def staged(args):
    """Pauses a run when all is written and nothing is renamed."""
    shutil.copytree(".", "start")
    call = next(c for c in calls_of(args) if c.name == "write")
    for path in [path for path in Path().iterdir() if path.is_file()]:
        path.unlink()
    shutil.copytree("start", ".", dirs_exist_ok=True)
    return paused(args, call)


LINKING = ["model.onnx", "--link-weights", "--only", "clean-up", "-o", "linked.onnx"]
IN_PLACE = ["model.onnx", "-o", "model.onnx"]


def test_data_is_replaced_while_a_run_links_to_it():
    make_model("model.onnx")
    with staged(LINKING) as process:
        run(*IN_PLACE)
    status, complaint = outcome(process)
    assert status == 2 and "model.onnx.data" in complaint
    assert not Path("linked.onnx").exists()


def test_data_is_linked_to_while_a_run_replaces_it():
    make_model("model.onnx")
    with staged(IN_PLACE) as process:
        run(*LINKING)
        linked = whole("linked.onnx")
    status, complaint = outcome(process)
    assert status == 2 and "linked.onnx" in complaint
    assert whole("linked.onnx") == linked


def test_a_second_name_of_the_data_that_stays_is_reported():
    scene = Scene("in-place")
    done = run_with(scene.args, "?unlink,unlinkat:error=EBUSY")
    assert done.returncode == 2 and "could not be removed" in done.stderr
    assert whole(scene.output) == scene.new
