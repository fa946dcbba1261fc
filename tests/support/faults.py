"""Runs the binary under strace, to fail, signal or pause it at one chosen system call."""

import os
import re
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from support.cli import BINARY

# LeakSanitizer cannot work in a process that is traced.
ENVIRONMENT = os.environ | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}


@dataclass(frozen=True)
class Call:
    name: str
    number: int  # among the calls of that name, from 1
    text: str

    def inject(self, fault: str, onwards: bool = False) -> str:
        return f"{self.name}:{fault}:when={self.number}{'+' * onwards}"


def command(
    args: Sequence[object], faults: Sequence[str], *options: str, threads: int = 1
) -> list[str]:
    injections = [f"--inject={fault}" for fault in faults]
    return ["strace", *options, *injections, str(BINARY), f"--threads={threads}", *map(str, args)]


def run_with(
    args: Sequence[object], *faults: str, log: str = os.devnull, threads: int = 1
) -> subprocess.CompletedProcess[str]:
    traced = command(args, faults, "-y", "-o", log, *["-f"] * (threads > 1), threads=threads)
    return subprocess.run(traced, capture_output=True, text=True, env=ENVIRONMENT, timeout=300)


def calls_of(args: Sequence[object], *faults: str, status: int = 0) -> list[Call]:
    """Every system call of a run."""
    done = run_with(args, *faults, log="/dev/stderr")
    assert done.returncode == status, done.stderr
    calls, seen = [], Counter[str]()
    for found in re.finditer(r"^(\w+)\(.*", done.stderr, re.MULTILINE):
        seen[found[1]] += 1
        calls.append(Call(found[1], seen[found[1]], found[0]))
    return calls


@contextmanager
def paused(args: Sequence[object], call: Call) -> Iterator[subprocess.Popen[str]]:
    """The run stands still just after the call, and goes on when the block ends."""
    traced = command(args, [call.inject("signal=STOP")], "--daemonize", "--status=none")
    process = subprocess.Popen(
        traced, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT
    )
    assert process.stderr
    assert any("stopped by SIGSTOP" in line for line in process.stderr)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGCONT)


def outcome(process: subprocess.Popen[str]) -> tuple[int, str]:
    """The exit status and the complaint of a run that was paused."""
    lines = process.communicate(timeout=300)[1].splitlines()
    return process.returncode, "\n".join(line for line in lines if line.startswith("rewrite:"))
