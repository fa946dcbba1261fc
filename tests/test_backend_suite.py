"""ONNX's backend tests, through tools/sweep_backend.py."""

from itertools import cycle

import numpy as np
import pytest
from backend_cases import Case
from support.cli import BINARY
from support.graph import Graph
from sweep_backend import Sweep, check_loosely


def test_every_case_that_the_runtime_passes():
    """One test, because each process that wants the cases spends seconds computing them.

    An operator's cases are neighbours, and take the modes in turn. scripts/sweep.sh runs every case
    in every mode.
    """
    sweep = Sweep(BINARY)
    failures = list(sweep.failures(cycle([["plain"], ["folded"], ["f16"], ["qnn"]])))
    assert not failures, "\n".join(failures)
    assert sweep.counts["cases"] > 1600
    assert sweep.counts["changed"] > sweep.counts["cases"] / 2


def unary(op, dtype):
    g = Graph(18, dtype)
    g.output(g.op(op, g.input("x", [2])), [2])
    return g.model()


def test_f16_may_differ_only_where_rounding_decides():
    x = np.array([2.9999, 0.5], np.float32)
    case = Case("floor", unary("Floor", np.float32), {"x": x}, [np.floor(x)])
    check_loosely(unary("Floor", np.float16).SerializeToString(), case)
    with pytest.raises(AssertionError, match=r"\[1\.\], not \[0\.\]"):
        check_loosely(unary("Ceil", np.float16).SerializeToString(), case)
