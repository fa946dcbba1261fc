"""The generated tables and the limits by hand agree with the runtimes that are installed."""

import json
import os
import re
import subprocess
import sys

import generate_operators
import pytest
from support.cli import BINARY, ROOT
from support.runtimes import OLDEST, Target

RUNTIMES = pytest.mark.parametrize("package", [OLDEST.package, None], ids=["1.24", "newest"])
LINE = re.compile(
    r'\w+\("(.*?)", "(\w+)", (\w+|VERSION\(.*?\)), (\w+|VERSION\(.*?\)), (\d+), (.*)\)'
)


def run_tool(name, package, *options):
    command = [sys.executable, ROOT / "tools" / name, *options]
    environment = os.environ | Target("cpu", package).environment()
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def minor(version):
    return 1000 if version == "UNRELEASED" else int(re.findall(r"\d+", version)[1])


def committed(path, version):
    lines = map(LINE.fullmatch, (ROOT / path).read_text().splitlines())
    return {
        (line[1], line[2], int(line[5]), line[6])
        for line in lines
        if line and minor(line[3]) <= minor(version) <= minor(line[4])
    }


@RUNTIMES
def test_tables_are_those_of_the_runtime(package):
    facts = json.loads(run_tool("runtime_facts.py", package).stdout)
    version = facts["version"]
    schemas = generate_operators.schema_rows(facts["schemas"])
    kernels = generate_operators.kernel_rows(facts["kernels"])
    assert len(schemas) > 700 and len(kernels) > 500
    assert schemas <= committed("src/schema/schemas.inc", version)
    assert kernels == {r for r in committed("src/target/kernels.inc", version) if "CPU_" in r[3]}
    formats = (
        generate_operators.c_version(version),
        facts["newest_opset"],
        facts["newest_ir_version"],
    )
    assert "RELEASE({}, {}, {})".format(*formats) in (ROOT / "src/schema/releases.inc").read_text()


@RUNTIMES
def test_what_the_table_allows_is_right(package):
    done = run_tool("probe_limits.py", package, "--rewrite", BINARY)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("allowed right") >= 8
    assert "nbits-computed-scales f32 avoided wrong" in done.stdout
