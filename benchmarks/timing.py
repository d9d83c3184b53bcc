"""Ways to time things, and to print the result."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence

# Runs a command in a fresh process, and prints its peak memory, which Linux gives in kB.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(contenders: Sequence[Callable[[], object]], budget: float = 0.1, rounds: int = 3) -> list[float]:
    """Each one's median seconds. They take turns, so that a slow spell of the machine hits all alike."""
    times: list[list[float]] = [[] for _ in contenders]
    for work in contenders:
        work()
    for _ in range(rounds):
        for work, own in zip(contenders, times):
            end = time.perf_counter() + budget
            while time.perf_counter() < end:
                own.append(seconds(work))
    return [statistics.median(own) for own in times]


def python(*args: object, env: dict[str, str] | None = None) -> tuple[float, float]:
    """A whole process's seconds, and the peak megabytes of it or its largest child."""
    command, start = (
        [sys.executable, "-S", "-c", _MEASURED, sys.executable, *map(str, args)],
        time.perf_counter(),
    )
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(done.stdout) / 1024


def kanbench(*args: object, env: dict[str, str] | None = None) -> tuple[float, float]:
    return python("-c", "from kanbench.cli import main; main()", *args, env=env)


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
