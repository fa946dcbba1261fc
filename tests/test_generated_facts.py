"""The generated tables agree with the runtimes that are installed."""

import json
import os
import re
import subprocess
import sys

import generate_operators
import pytest
from support.cli import ROOT
from support.runtimes import OLDEST, Target

LINE = re.compile(
    r'\w+\("(.*?)", "(\w+)", (\w+|VERSION\(.*?\)), (\w+|VERSION\(.*?\)), (\d+), (.*)\)'
)


def facts_of(target):
    command = [sys.executable, ROOT / "tools/runtime_facts.py"]
    return json.loads(subprocess.check_output(command, env=os.environ | target.environment()))


def minor(version):
    return 1000 if version == "UNRELEASED" else int(re.findall(r"\d+", version)[1])


def committed(path, version):
    lines = map(LINE.fullmatch, (ROOT / path).read_text().splitlines())
    return {
        (line[1], line[2], int(line[5]), line[6])
        for line in lines
        if line and minor(line[3]) <= minor(version) <= minor(line[4])
    }


@pytest.mark.parametrize("target", [OLDEST, Target("cpu")], ids=["oldest", "newest"])
def test_tables_are_those_of_the_runtime(target):
    facts = facts_of(target)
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
