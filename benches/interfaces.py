"""Time each way to use poolc, on a small and a large input, beside what its users would otherwise call.

Within a group every way does the same job, and arrays that come back must match the first way's.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
from numpy.typing import NDArray

import poolc

Array = NDArray[np.float32]
Ways = dict[str, Callable[[], Any]]
Figures = Iterator[tuple[str, float]]

SHAPES = {"small": (1, 4, 16, 16), "large": (16, 64, 112, 112)}
HALVE = {"layout": "NCHW", "kernel": 2}
FILE_SHAPE = (16384, 16384)  # 1 GiB
FUZZ_CASES = 200


def spec_of(x: Array) -> dict[str, Any]:
    return {"op": "max", "shape": x.shape, **HALVE}


def seconds(call: Callable[[], object], args: argparse.Namespace) -> float:
    return min(timing.median_seconds(call, args.millis / 1e3) for _ in range(args.rounds))


def race(ways: Ways, args: argparse.Namespace) -> Figures:
    expected = np.asarray(next(iter(ways.values()))()).copy()
    for name, call in ways.items():
        np.testing.assert_allclose(call(), expected, rtol=1e-5, atol=1e-5, err_msg=name)
        yield name, seconds(call, args)


def run(*command: object) -> bytes:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout


def blocks(x: Array, args: argparse.Namespace) -> Figures:
    from skimage.measure import block_reduce

    kernel = poolc.compile(spec_of(x), threads=args.threads)
    y = kernel(x)
    ways = {
        "kernel(x, out=y)": lambda: kernel(x, out=y),
        "kernel(x)": lambda: kernel(x),
        "poolc.max_pool(x, out=y)": lambda: poolc.max_pool(x, 2, layout="NCHW", out=y, threads=args.threads),
        "poolc.max_pool(x)": lambda: poolc.max_pool(x, 2, layout="NCHW", threads=args.threads),
        "poolc.interpret": partial(poolc.interpret, spec_of(x), x),
        "skimage block_reduce": lambda: block_reduce(x, (1, 1, 2, 2), np.max),
    }
    return race(ways, args)


def filters(ours: Callable[..., Array], theirs: str, x: Array, args: argparse.Namespace) -> Figures:
    from scipy import ndimage

    keys = {"layout": "NCHW", "stride": 1, "pad": "same", "border": "symmetric", "threads": args.threads}
    ways = {
        f"poolc.{ours.__name__}": partial(ours, x, 5, **keys),
        f"scipy {theirs}": partial(getattr(ndimage, theirs), x, (1, 1, 5, 5)),
    }
    return race(ways, args)


def pytorch(backward: bool, x: Array, args: argparse.Namespace) -> Figures:
    import torch

    import poolc.torch

    torch.set_num_threads(args.threads)
    tensor = torch.from_numpy(x).requires_grad_(backward)

    def way(max_pool2d: Callable[..., torch.Tensor]) -> Callable[[], torch.Tensor]:
        forward = partial(max_pool2d, tensor, 3, 2, 1)
        dy = torch.ones_like(forward())
        return (lambda: torch.autograd.grad(forward(), tensor, dy)[0]) if backward else forward

    return race({"poolc.torch": way(poolc.torch.max_pool2d), "torch": way(torch.nn.functional.max_pool2d)}, args)


def dask(x: Array, args: argparse.Namespace) -> Figures:
    import dask.array as da

    lazy = da.from_array(x, chunks=(4, -1, 56, -1))
    ways = {
        "poolc.max_pool": lambda: poolc.max_pool(lazy, **HALVE).compute(num_workers=args.threads),
        "dask coarsen": lambda: da.coarsen(np.max, lazy, {2: 2, 3: 2}).compute(num_workers=args.threads),
    }
    return race(ways, args)


def emitted(x: Array, args: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        kernel, program = f"{folder}/pool.o", f"{folder}/time"
        run(args.cli, "emit", json.dumps(spec_of(x)), "--output", kernel)
        run("cc", "-O2", "-I", folder, Path(__file__).with_name("emitted.c"), kernel, "-lm", "-o", program)
        yield "an object called from C, one thread", float(run(program))


def files(x: Array, args: argparse.Namespace) -> Figures:
    """Whole processes, from file to file, with the input in the page cache."""
    script = (
        "import sys, numpy as np, skimage.measure as m;"
        "np.save(sys.argv[2], m.block_reduce(np.load(sys.argv[1], 'r'), 2, np.max))"
    )
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs = (f"{folder}/{name}.npy" for name in ("x", "ours", "theirs"))
        np.save(source, x)
        flags = ["--kernel", 2, "--threads", args.threads, "--input", source, "--output", ours]
        yield "poolc run", seconds(partial(run, args.cli, "run", "max", *flags), args)
        yield "skimage block_reduce", seconds(partial(run, sys.executable, "-c", script, source, theirs), args)
        np.testing.assert_array_equal(np.load(ours), np.load(theirs))


def fuzzer(args: argparse.Namespace) -> Figures:
    fuzz = partial(run, args.cli, "fuzz", "--cases", FUZZ_CASES, "--seed", 0, "--jobs", args.threads)
    yield "poolc fuzz, a case", seconds(fuzz, args) / FUZZ_CASES


def on_random(job: Callable[..., Figures], shape: tuple[int, ...], args: argparse.Namespace) -> Figures:
    return job(np.random.default_rng(0).standard_normal(shape, np.float32), args)


def groups() -> dict[str, Callable[[argparse.Namespace], Figures]]:
    jobs = {
        "max-2x2": blocks,
        "max-filter-5x5": partial(filters, poolc.max_pool, "maximum_filter"),
        "mean-filter-5x5": partial(filters, poolc.avg_pool, "uniform_filter"),
        "torch-forward": partial(pytorch, False),
        "torch-forward-backward": partial(pytorch, True),
        "dask-2x2": dask,
        "emitted-2x2": emitted,
    }
    sized = [(f"{name}/{size}", job, shape) for name, job in jobs.items() for size, shape in SHAPES.items()]
    sized += [("cli-2x2/small", files, (32, 32)), ("cli-2x2/1-GiB", files, FILE_SHAPE)]
    return {label: partial(on_random, job, shape) for label, job, shape in sized} | {"fuzzer": fuzzer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cli", default=Path(__file__).parent.parent / "target/release/poolc", help="the program")
    timing.add_flags(parser, rounds=3, millis=30)
    args = parser.parse_args()
    timing.use_threads(args.threads)
    rows = []
    print(f"{'group':<32}{'way':<38}{'microseconds':>14}")
    for group, figures in groups().items():
        for way, time in figures(args) if re.search(args.only, group) else ():
            rows.append({"group": group, "way": way, "us": 1e6 * time})
            print(f"{group:<32}{way:<38}{1e6 * time:14,.2f}", flush=True)
    if args.json:
        Path(args.json).write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
