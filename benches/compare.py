"""Time poolc beside every peer and the memory floor, case by case, in one run.

Each contender lives in its own process, so no thread pool spins against another. Contenders take
turns over several rounds; a case's time is the best round's median, with caches warm. A contender
whose output differs from PyTorch's in f64 is left out of that case; if it is poolc, the run fails.
"""

import argparse
import json
import math
import multiprocessing as mp
import os
import re
import sys
import time
from collections.abc import Iterable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import peers
import timing
import workload
from workload import Array, Case

Row = dict[str, Any]

TOLERANCE = {"f64": 1e-9, "f32": 1e-4, "f16": 4e-3, "bf16": 3e-2, "u8": 1.0, "i8": 1.0}
BUILDERS = {"exact": partial(peers.torch, exact=True), "floor": workload.floor, **peers.PEERS, "poolc": workload.poolc}
HEADING = f"{'case (microseconds)':<44}{'floor':>9}{'best peer':>11} {'':<12}{'poolc':>9} speed-up"


def sample(y: Array) -> tuple[tuple[int, ...], Array]:
    flat = np.asarray(y).reshape(-1)
    return np.shape(y), flat[np.random.default_rng(0).integers(0, flat.size, 20_000)].astype(np.float64)


def serve(name: str, args: argparse.Namespace, pipe: Connection) -> None:
    """Answers a case with its first call's time and a sample of the output, and `None` with a round's time."""
    if name != "poolc":
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    call = None
    while True:
        try:
            case = pipe.recv()
        except EOFError:
            return
        if case is None:
            pipe.send(timing.median_seconds(call, args.millis / 1e3))
            continue
        try:
            job = peers.Job(case, args.threads, args.target)
            start = time.perf_counter()
            call, result = BUILDERS[name](job)
            if name != "exact":
                call()
            first = time.perf_counter() - start
            pipe.send((first, *sample(result())) if result else (first, None, None))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")


def start_contenders(args: argparse.Namespace, with_poolc: bool = True) -> dict[str, Connection]:
    context, pipes = mp.get_context("spawn"), {}
    for name in BUILDERS:
        if with_poolc or name != "poolc":
            pipes[name], theirs = context.Pipe()
            os.environ["LD_LIBRARY_PATH"] = str(peers.DNNL) if name == "onednn" else ""  # its own libstdc++
            context.Process(target=serve, args=(name, args, theirs), daemon=True).start()
            theirs.close()
    return pipes


def ask(pipe: Connection, message: Case | None) -> Any:
    pipe.send(message)
    return pipe.recv()


def measure(case: Case, pipes: dict[str, Connection], args: argparse.Namespace) -> Row:
    answer = ask(pipes["exact"], case)
    if isinstance(answer, str):
        sys.exit(f"{label(case)}: PyTorch cannot give the reference output: {answer}")
    _, shape, exact = answer
    tolerance = TOLERANCE[case["spec"]["dtype"]] * (case["spec"]["op"] != "max" or "backward" in case)
    relative = tolerance if tolerance < 1 else 0
    times, firsts, notes = {}, {}, {}
    for name in pipes.keys() - {"exact"}:
        got = ask(pipes[name], case)
        if isinstance(got, str):
            notes[name] = got
            if got.startswith(("OSError", "ModuleNotFound", "Import")):
                sys.exit(f"{name} is not installed properly, so the comparison is void: {got}")
        elif name == "floor" or (got[1] == shape and np.allclose(got[2], exact, relative, tolerance)):
            times[name], firsts[name] = math.inf, got[0]
        else:
            notes[name] = "wrong output"
    if not times.keys() & peers.PEERS.keys():
        sys.exit(f"{label(case)}: no peer can run it: {notes}")
    for _ in range(args.rounds):
        lead = min(t for name, t in times.items() if name in peers.PEERS)
        for name in times:
            if name not in peers.PEERS or times[name] <= 3 * lead:  # the far-behind get one round
                time.sleep(0.05 if args.threads > 1 else 0)  # the last contender's threads stop spinning
                times[name] = min(times[name], ask(pipes[name], None))
    us = {name: t * 1e6 for name, t in times.items()}
    setup_ms = {name: (first - times[name]) * 1e3 for name, first in firsts.items()}
    best = min(us.keys() & peers.PEERS.keys(), key=us.get)
    row = {"case": label(case), "group": case["group"], "best": best, "peer": us[best]}
    return row | {"us": us, "setup_ms": setup_ms, "notes": notes}


def label(case: Case) -> str:
    return f"{case['group']}/{case['name']}"


def read_cases(path: str | Path) -> list[Case]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def matching(cases: Iterable[Case], pattern: str) -> list[Case]:
    chosen = [case for case in cases if re.search(pattern, label(case))]
    if not chosen:
        sys.exit(f"no case matches {pattern!r}")
    return chosen


def speed_up(row: Row) -> float:
    return row["peer"] / row["us"]["poolc"]


def over_floor(row: Row) -> float:
    return row["us"]["poolc"] / row["us"]["floor"]


def line(row: Row) -> str:
    us = row["us"]
    ours = f"{us['poolc']:9.1f} {speed_up(row):7.2f}" if "poolc" in us else row["notes"].get("poolc", "")
    return f"{row['case']:<44}{us['floor']:9.1f}{row['peer']:11.1f} {row['best']:<12}{ours}"


def groups(rows: list[Row]) -> dict[str, list[Row]]:
    names = dict.fromkeys(row["group"] for row in rows)
    return {name: [row for row in rows if row["group"] == name] for name in names} | {"all": rows}


def print_summary(rows: list[Row]) -> None:
    for name in peers.PEERS:
        ran = [r["us"] for r in rows if name in r["us"]]
        both = [us[name] / us["poolc"] for us in ran if "poolc" in us]
        gain = f", poolc is {geometric_mean(both):.2f}x as fast" if both else ""
        print(f"{name:<12} ran {len(ran):>3} cases{gain}")
    for name in ("poolc", "onednn", "onnxruntime", "openvino"):
        # A long case's first call says more about its page faults than about its compiler.
        if ms := [r["setup_ms"][name] for r in rows if name in r["setup_ms"] and r["us"][name] < 500]:
            print(f"{name:<12} compiles in {median(ms):.2f} ms (median), {max(ms):.2f} ms at most")
    for name, group in groups(rows).items():
        room = geometric_mean(r["peer"] / r["us"]["floor"] for r in group)
        text = f"{name:<10} {len(group):>3} cases  best peer/floor {room:5.2f}"
        if all("poolc" in r["us"] for r in group):
            text += f"  speed-up {geometric_mean(map(speed_up, group)):5.2f}  worst {min(map(speed_up, group)):5.2f}"
            text += f"  poolc/floor {geometric_mean(map(over_floor, group)):5.2f}"
        print(text)


def finish(rows: list[Row], args: argparse.Namespace) -> None:
    if args.json:
        Path(args.json).write_text(json.dumps(rows, indent=1))
    if failed := [row["case"] for row in rows if "poolc" in row["notes"]]:
        sys.exit(f"poolc failed {len(failed)}: {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default=Path(__file__).with_name("cases.jsonl"))
    parser.add_argument("--target", default="native", help="poolc's target")
    parser.add_argument("--peers-only", action="store_true")
    timing.add_flags(parser, rounds=5, millis=30)
    args = parser.parse_args()
    cases = matching(read_cases(args.cases), args.only)
    timing.use_threads(args.threads)
    pipes, rows = start_contenders(args, with_poolc=not args.peers_only), []
    print(HEADING)
    for case in cases:
        rows.append(measure(case, pipes, args))
        print(line(rows[-1]), flush=True)
    print_summary(rows)
    finish(rows, args)


if __name__ == "__main__":
    main()
