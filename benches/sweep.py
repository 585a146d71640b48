"""Look for slow corners: time fresh random cases, and rank them.

`peers` draws plausible layers and filters, and times them as compare.py does, in shorter rounds.
`all` draws from the whole description, and times poolc against the memory floor. It does not check
the outputs: `poolc fuzz` does that.
"""

import argparse
import itertools
import json
import math
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import compare
import draw
import timing
import workload
from compare import Row, over_floor, speed_up
from workload import Case

NEAR_FLOOR = 5
TIE = 0.9
CLOSE = 1.4  # noise can put a ratio on the wrong side of a bound that is within this factor
HEADING = f"{'case (microseconds)':<44}{'floor':>9}{'poolc':>11}{'/floor':>8}{'ns/element':>12}"


def measure(case: Case, args: argparse.Namespace) -> Row:
    import poolc

    row = {"case": compare.label(case), "group": case["group"], "elements": math.prod(case["spec"]["shape"])}
    try:
        work = workload.Workload(case, poolc.infer(case["spec"])["shape"], args.threads, args.target)
        calls = {"poolc": workload.poolc(work)[0], "floor": workload.floor(work)[0]}
        calls["poolc"]()  # compiles what a view, a NaN or a direction needs
    except poolc.Error as error:
        return row | {"us": {}, "notes": {"poolc": str(error)}}
    us = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(args.rounds), calls.items()):
        us[name] = min(us[name], 1e6 * timing.median_seconds(call, args.millis / 1e3))
    return row | {"us": us, "notes": {}}


def settled(run: Callable[..., Row], case: Case, args: argparse.Namespace) -> Row:
    """A case near its bound, on either side, is timed afresh in more rounds. The second result stands."""
    row = run(case, args=args)
    if "poolc" not in row["us"]:
        return row
    margin = speed_up(row) / TIE if args.mode == "peers" else NEAR_FLOOR / over_floor(row)
    if not 1 / CLOSE < margin < CLOSE:
        return row
    longer = argparse.Namespace(**vars(args) | {"rounds": 5 * args.rounds})
    return run(case, args=longer) | {"first_us": row["us"]}


def line(row: Row) -> str:
    if not (us := row["us"]):
        return f"{row['case']:<44}{row['notes']['poolc']}"
    each = 1e3 * us["poolc"] / row["elements"]
    return f"{row['case']:<44}{us['floor']:9.1f}{us['poolc']:11.1f}{over_floor(row):8.2f}{each:12.3f}"


def print_worst(title: str, rows: list[Row], ratio: Callable[[Row], float]) -> None:
    print(f"\n{title}")
    for row in rows:
        rest = {key: value for key, value in row["drawn"].items() if key not in ("group", "name")}
        print(f"{ratio(row):7.2f}x {row['case']} {json.dumps(rest)}")


def print_summary(rows: list[Row], args: argparse.Namespace) -> None:
    print_worst("Furthest from the floor", sorted(rows, key=over_floor, reverse=True)[: args.worst], over_floor)
    if args.mode == "peers":
        print_worst("Least ahead of the best peer", sorted(rows, key=speed_up)[: args.worst], speed_up)
        print()
        compare.print_summary(rows)
        print(f"{sum(speed_up(row) < TIE for row in rows)} of {len(rows)} cases are below {TIE}x the best peer")
        return
    print()
    for name, group in compare.groups(rows).items():
        ratios = [over_floor(row) for row in group]
        near = sum(ratio <= NEAR_FLOOR for ratio in ratios) / len(ratios)
        print(
            f"{name:<10} {len(group):>3} cases  poolc/floor {geometric_mean(ratios):5.2f}  median {median(ratios):5.2f}"
            f"  worst {max(ratios):7.2f}  within {NEAR_FLOOR}x {near:6.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=draw.MODES)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a new one by default")
    parser.add_argument("--min-elements", type=int, default=300, help="of a case's input")
    parser.add_argument("--read", metavar="FILE", help="time the cases of this file, and draw none")
    parser.add_argument("--write", metavar="FILE", help="write the cases as JSON lines, and time none")
    parser.add_argument("--worst", type=int, default=20, help="how many cases a ranking shows")
    parser.add_argument("--target", default="native", help="poolc's target")
    timing.add_flags(parser, rounds=3, millis=5)
    args = parser.parse_args()
    if not 1 <= args.min_elements <= draw.MOST_PEER_ELEMENTS // 2:
        parser.error(f"--min-elements must be from 1 to {draw.MOST_PEER_ELEMENTS // 2}")

    if args.read:
        cases = compare.read_cases(args.read)
    else:
        print(f"seed {args.seed}")
        cases = itertools.islice(draw.cases(args.mode, args.seed, args.min_elements), args.cases)
    cases = compare.matching(cases, args.only)
    if args.write:
        Path(args.write).write_text("".join(json.dumps(case) + "\n" for case in cases))
        return

    timing.use_threads(args.threads)
    if args.mode == "peers":
        heading, show, run = (
            compare.HEADING,
            compare.line,
            partial(compare.measure, pipes=compare.start_contenders(args)),
        )
    else:
        heading, show, run = HEADING, line, measure
    print(heading)
    rows = []
    for case in cases:
        rows.append(settled(run, case, args) | {"drawn": case})
        print(show(rows[-1]), flush=True)
    if timed := [row for row in rows if "poolc" in row["us"]]:
        print_summary(timed, args)
    compare.finish(rows, args)


if __name__ == "__main__":
    main()
