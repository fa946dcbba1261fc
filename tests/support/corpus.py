"""Real exports, from the archives or folders that REWRITE_CORPUS lists as PATH does."""

import os
from functools import cache
from pathlib import Path

import pytest
from exports import read_exports

PLACES = [Path(p).absolute() for p in os.environ.get("REWRITE_CORPUS", "").split(os.pathsep) if p]


@cache
def every_export() -> dict[str, bytes]:
    return read_exports(PLACES)


def exports(folder: str) -> dict[str, bytes]:
    """Those in "corpus" are plain decoders by every exporter; those in "zoo", of any family."""
    named = ((Path(name), content) for name, content in every_export().items())
    return {path.name: content for path, content in named if path.parent.name == folder}


def needs_exports(folder: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(
        not exports(folder), reason=f"REWRITE_CORPUS does not name the {folder}"
    )
