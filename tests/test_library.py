"""librewrite, as another program loads it. unit/test_api.c has the tests that need a C host."""

import ctypes
import json
import locale
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime
import pytest
from support.cli import BINARY, ROOT, run, snapshot
from support.decoder import tiny

SHARED = BINARY.parent / "librewrite.so"
ORT = ("--ort-lib", max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")))


class Job:
    def __init__(self):
        self.library = ctypes.CDLL(str(SHARED))
        self.library.rewrite_job_new.restype = ctypes.c_void_p
        self.handle = ctypes.c_void_p(self.library.rewrite_job_new())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.rewrite_job_free(self.handle)

    def call(self, command, models, options=()):
        words = (ctypes.c_char_p * (len(options) + 1))(*(str(word).encode() for word in options))
        paths = (str(model).encode() for model in models)
        return self.library[f"rewrite_{command}"](self.handle, *paths, words)

    def get(self, result, *args):
        function = self.library[f"rewrite_{result}"]
        function.restype = ctypes.c_char_p
        text = function(self.handle, *args)
        return None if text is None else text.decode()


@pytest.fixture
def job():
    with Job() as job:
        yield job


def symbols(kind):
    listing = subprocess.check_output(["nm", "--dynamic", f"--{kind}-only", SHARED], text=True)
    return {line.split()[-1].split("@")[0] for line in listing.splitlines()}


def test_exports_are_the_headers_functions():
    header = (ROOT / "include/rewrite.h").read_text()
    declared = set(re.findall(r"^REWRITE_API [^(]*?(\w+)\(", header, re.MULTILINE))
    assert symbols("defined") == declared
    assert all(name.startswith("rewrite_") for name in declared)


def test_nothing_that_changes_the_process_is_imported():
    forbidden = """
        signal sigaction atexit __cxa_atexit umask chdir setenv putenv setlocale localeconv
        setrlimit setrlimit64 getopt_long strtok rand srand stdout printf puts
        cJSON_InitHooks cJSON_GetErrorPtr
    """
    imported = symbols("undefined")
    assert "cJSON_Print" in imported and not imported & set(forbidden.split())


def test_version(job):
    assert run("--version").stdout == f"rewrite {job.get('version')}\n"


PAIR = ["model.onnx", "other.onnx"]
RESULT = ["-o", "out.onnx"]
# The function, its models, its options and its status.
CALLS = {
    "rewrite": ("model", PAIR[:1], [*RESULT, "--quantize", "int4", "--explain", "--diff"], 0),
    "warning": ("model", PAIR[:1], [*RESULT, "--ort-version", "1.10"], 0),
    "gate": ("model", PAIR[:1], [*RESULT, "--ort-version", "1.10", "--strict"], 1),
    "checked": ("model", PAIR[:1], [*RESULT, "--verify", "--tolerance", "0.05", *ORT], 0),
    "inspect": ("inspect", PAIR[:1], [], 0),
    "graph": ("inspect", PAIR[:1], ["--graph"], 0),
    "same": ("diff", PAIR[:1] * 2, [], 0),
    "diff": ("diff", PAIR, [], 1),
    "verify": ("verify", PAIR, ["--tolerance", "0.9", *ORT], 0),
    "differs": ("verify", PAIR, ["--tolerance", "1e-9", *ORT], 1),
}


def check_against_the_command(job, capfd, name):
    function, models, options, status = CALLS[name]
    run(tiny(), "-o", "other.onnx", "--quantize", "int8")
    capfd.readouterr()
    assert job.call(function, models, options) == status
    assert capfd.readouterr() == ("", "")
    written = snapshot()

    words = [*models, *options] if function == "model" else [function, *models, *options]
    as_json = ["--report", "-"] if function == "model" else ["--json"]
    assert job.get("json") == run(*words, *as_json, status=status).stdout
    done = run(*words, status=status)
    assert (job.get("text"), written) == (done.stdout, snapshot())
    warnings = re.findall(r"^rewrite: warning: (.*)", done.stderr, re.MULTILINE)
    given = [job.get("warning", ctypes.c_size_t(i)) for i in range(len(warnings) + 1)]
    assert given == [*warnings, None]
    assert (job.get("error") is None) == (status == 0)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_commands_and_nothing_is_printed(job, capfd, name):
    check_against_the_command(job, capfd, name)


def test_errors_are_the_commands(job, capfd):
    assert job.call("inspect", ["absent.onnx"]) == 2
    assert run("absent.onnx", status=2).stderr == f"rewrite: error: {job.get('error')}\n"
    assert job.call("model", [tiny()], ["--skip", "gqa", "--require", "gqa"]) == 1
    assert job.get("error").splitlines() == json.loads(job.get("json"))["failures"]
    assert capfd.readouterr().err == ""


def test_operator_library_is_found_beside_it(job):
    options = ["--ep", "cpu", "--quantize", "int6", "--features", "split-k", "--verify", *ORT]
    assert job.call("model", [tiny()], options) == 0, job.get("error")
    assert json.loads(job.get("json"))["needs_ops_library"]


@pytest.fixture
def decimal_comma(tmp_path_factory, monkeypatch):
    """Builds the locale, since a machine need not have one."""
    folder = tmp_path_factory.mktemp("locale")
    characters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (folder / "map").write_text(f"<code_set_name> ASCII\nCHARMAP\n{characters}END CHARMAP\n")
    (folder / "source").write_text(
        'LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    # It complains of the categories that are missing.
    command = ["localedef", "--force", "-f", "./map", "-i", "./source", "./comma"]
    subprocess.run(command, cwd=folder, capture_output=True)
    monkeypatch.setenv("LOCPATH", str(folder))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    yield
    point = locale.localeconv()["decimal_point"]
    locale.setlocale(locale.LC_NUMERIC, before)
    assert point == ","


@pytest.mark.parametrize("name", ["rewrite", "graph", "verify"])
def test_hosts_locale_changes_no_result(job, capfd, decimal_comma, name):
    check_against_the_command(job, capfd, name)


def test_hosts_locale_changes_no_number_that_is_read(job, decimal_comma):
    scales = {"k_scales": [0.5, 0.25], "v_scales": [1.5, 0.125]}
    Path("scales.json").write_text(json.dumps({"scales": scales}))
    options = ["--features", "fp8-kv-cache", "--require", "fp8-kv-cache", *RESULT]
    options += ["--kv-cache-scale-file", "scales.json"]
    assert job.call("model", [tiny()], options) == 0, job.get("error")
    written = snapshot()
    run("model.onnx", *options)
    assert snapshot() == written


def test_two_threads_replace_and_read_one_pair_of_files():
    source, formats = tiny("--external"), ["int4", "int8"]
    results = []
    for name in formats:
        run(source, *RESULT, "--quantize", name)
        results.append(snapshot())

    def work(name):
        with Job() as job:
            for _ in range(10):
                assert job.call("model", [source], [*RESULT, "--quantize", name]) == 0
                assert job.call("inspect", ["out.onnx"]) == 0, job.get("error")

    with ThreadPoolExecutor(len(formats)) as pool:
        list(pool.map(work, formats))
    assert snapshot() in results


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in names.split()]


def test_repeated_calls_hold_no_more_memory_or_files(job):
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    source = tiny("--external")

    def held_after(rounds):
        for _ in range(rounds):
            assert job.call("model", [source], [*RESULT, "--quantize", "int4", "--diff"]) == 0
            assert job.call("diff", [source, "absent.onnx"]) == 2
        info = mallinfo()
        return info.uordblks + info.hblkhd, len(list(Path("/dev/fd").iterdir()))

    (memory, files), (later_memory, later_files) = held_after(10), held_after(40)
    # Less than one chunk of an arena. The sanitized C tests find smaller leaks.
    assert later_memory - memory < 32 << 10 and later_files == files


# Besides these, only headers of this project. <signal.h> and <threads.h> belong to src/os.
ISO_C = """assert complex ctype errno float inttypes limits math stdalign stdarg stdatomic stdbool
    stddef stdint stdio stdlib string wctype"""
LIBRARIES = "cJSON popt utf8proc xxhash immintrin arm_neon sanitizer/asan_interface"


def test_only_the_os_layer_includes_system_headers():
    portable = {f"{name}.h" for name in f"{ISO_C} {LIBRARIES}".split()}
    found = {}
    for folder in ("include", "src", "passes"):
        for path in (ROOT / folder).rglob("*.[ch]"):
            name = str(path.relative_to(ROOT))
            included = re.findall(r"^\s*#\s*include <(.*)>", path.read_text(), re.MULTILINE)
            if system := set(included) - portable:
                found[name] = system
    inside = {name for name in found if name.startswith(("src/os/posix/", "src/os/windows/"))}
    assert inside and {name: found[name] for name in found.keys() - inside} == {}
