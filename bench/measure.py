"""What the benchmarks share: timing commands and calls, and printing a table."""

import platform
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


def cost_of(command: Command, statuses: tuple[int, ...] = (0,)) -> Cost:
    """Runs a command under GNU time, whose own small size does not hide the command's."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(
            ["time", "-q", "-f", "%M", "-o", peak.name, *map(str, command)],
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if done.returncode not in statuses:
            raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()[-400:]}")
        return Cost(seconds, int(peak.read()) / 1024)


def best(costs: Sequence[Cost]) -> Cost:
    """The shortest time and the largest peak."""
    return Cost(min(c.seconds for c in costs), max(c.peak_mib for c in costs))


def median_milliseconds(
    calls: Sequence[Callable[[], None]], rounds: int, warm_ups: int = 0
) -> list[float]:
    """The calls take turns, so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(warm_ups + rounds):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own[warm_ups:]) for own in times]


def verdict(holds: bool) -> str:
    return "met" if holds else "MISSED"


def print_table(
    head: Sequence[str], rows: Sequence[Sequence[str]], names_machine: bool = True
) -> None:
    if names_machine:
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t :")
        print(f"{cpu}, {platform.system()} {platform.release()}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(row) + " |")
    print()
