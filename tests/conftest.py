import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

# scripts/cross.sh names the platform that the tests of that folder are for.
TARGET = os.environ.get("REWRITE_TARGET")
collect_ignore_glob = {"aarch64": ["cross/test_windows*"], "windows": ["cross/test_arm*"]}.get(
    TARGET, ["cross"]
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--allow-skip",
        action="append",
        metavar="TEXT",
        help="fail the run for any skip whose reason holds none of these texts; repeatable",
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    """Samples by name, so that a new case does not change which others are short."""
    sampled = item.get_closest_marker("sampled")
    if sampled and zlib.crc32(item.name.encode()) % sampled.kwargs["one_in"]:
        item.add_marker(pytest.mark.long)


def pytest_sessionfinish(session: pytest.Session) -> None:
    allowed = session.config.getoption("--allow-skip")
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if not allowed or not reporter:
        return
    for report in reporter.stats.get("skipped", []):
        _, _, reason = report.longrepr
        if not any(text in reason for text in allowed):
            reporter.write_line(f"\nFAILED {report.nodeid} may not be skipped ({reason})", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Every test runs in an empty folder, so relative paths are its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def oldest() -> Iterator[object]:
    """The oldest release of ONNX Runtime that results are made for."""
    from support.runtimes import OLDEST, Runtime  # after its assertions are set to be rewritten

    runtime = Runtime(OLDEST)
    yield runtime
    runtime.stop()


@pytest.fixture
def large_files(tmp_path: Path) -> Iterator[None]:
    """Empties the test's folder afterwards, which pytest would keep."""
    yield
    for path in tmp_path.iterdir():
        path.unlink()


@pytest.fixture
def short_context(tmp_path: Path) -> None:
    """Keeps RoPE tables small where their length is not the subject."""
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 256}')
