"""Real exports of many families, in every mode of tools/sweep_exports.py."""

from itertools import groupby

import pytest
from support.cli import BINARY
from support.corpus import exports, needs_exports
from sweep_exports import MODES, failures

EXPORTS = exports("zoo")
pytestmark = needs_exports("zoo")


def exporter(name):
    return name.rpartition("-")[2]


def sample():
    """Every fifth export of each exporter. scripts/sweep.sh takes them all."""
    groups = groupby(sorted(EXPORTS, key=exporter), exporter)
    return [name for _, names in groups for name in list(names)[::5]]


def test_archive_is_whole():
    assert len(EXPORTS) >= 161


@pytest.mark.parametrize("name", sample())
@pytest.mark.sampled(one_in=2)
def test_export_agrees_in_every_mode(name):
    assert failures(BINARY, EXPORTS[name], list(MODES)) == {}
