"""How every benchmark here reads the clock."""

import argparse
import os
import statistics
from collections.abc import Callable
from time import perf_counter as clock


def median_seconds(call: Callable[[], object], budget: float) -> float:
    """Calls for about `budget` seconds, in batches long enough to hide the clock's own cost."""
    start = clock()
    call()
    once = clock() - start
    if once > max(3 * budget, 0.09):
        return once
    batch, times, end = max(1, int(2e-4 / once)), [], clock() + budget
    while clock() < end or len(times) < 3:
        start = clock()
        for _ in range(batch):
            call()
        times.append((clock() - start) / batch)
    return statistics.median(times)


def add_flags(parser: argparse.ArgumentParser, rounds: int, millis: float) -> None:
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=rounds, help="a time is the best round's median")
    parser.add_argument("--millis", type=float, default=millis, help="the length of one contender's round")
    parser.add_argument("--only", default="", help="a regular expression over group/name")
    parser.add_argument("--json", help="also write every figure to this file")


def use_threads(threads: int) -> None:
    """Holds for child processes too. One thread stays on one core, and so keeps its caches."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if threads == 1:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
