"""Seeded random cases, in the format of cases.jsonl.

The weights are a guess at how often users of pooling want each thing. They owe nothing to what poolc is good at.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, TypeVar

T = TypeVar("T")
Case = dict[str, Any]
Spec = dict[str, Any]

FLOATS = ("f32", "f64", "f16", "bf16")
MOST_ELEMENTS = 1 << 24
# Peers visit every cell of every window, so larger cases would take most of a sweep's time.
MOST_PEER_ELEMENTS, MOST_PEER_VISITS = 1 << 23, 1 << 26


def pick(rng: Random, weights: dict[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def log_uniform(rng: Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def window(rank: int, kernel: int, stride: int, pad: int = 0) -> Spec:
    return {"kernel": [kernel] * rank, "stride": [stride] * rank, "pad": [[pad, pad]] * rank}


# Layers that a peer can run. A family gives a description whose shape is in N, C, spatial order.


def feature_map(rng: Random, sides: tuple[int, ...]) -> list[int]:
    """Networks widen as their maps shrink."""
    side = rng.choice(sides)
    channels = max(8, log_uniform(rng, 1500, 12000) // side // 8 * 8)
    width = round(side * pick(rng, {1: 7, 4 / 3: 1, 16 / 9: 1, 2: 1}))
    return [pick(rng, {1: 12, 2: 1, 4: 2, 8: 2, 16: 2, 32: 2, 64: 1}), channels, side, width]


def cnn(rng: Random) -> Spec:
    shape = feature_map(rng, (8, 13, 14, 16, 17, 26, 27, 28, 32, 35, 52, 55, 56, 64, 71, 80, 112, 128, 147, 160, 224))
    if rng.random() < 0.1:
        shape[1] = rng.choice((1, 3, 4, 6, 10, 20))
    sizes = {(2, 2, 0): 8, (3, 2, 1): 5, (3, 2, 0): 3, (3, 1, 1): 4, (2, 1, 0): 1, (3, 3, 0): 1, (4, 4, 0): 1}
    kernel, stride, pad = pick(rng, sizes | {(5, 3, 0): 1, (8, 8, 0): 1})
    spec = {"op": pick(rng, {"max": 14, "avg": 8, "lp": 1}), "shape": shape, **window(2, kernel, stride, pad)}
    if spec["op"] == "lp":
        return spec | window(2, kernel, stride) | {"p": pick(rng, {2: 5, 4: 1})}  # PyTorch takes no abs
    if stride > 1 and not pad:
        rounding = pick(rng, {"floor": 4, "ceil": 1, "same": 1})
        if rounding == "ceil":
            spec["ceil"] = True
        elif rounding == "same":
            totals = [max((-(-n // stride) - 1) * stride + kernel - n, 0) for n in shape[2:]]
            return spec | {"pad": [[total // 2, total - total // 2] for total in totals]}
    if spec["op"] == "avg" and pad and rng.random() < 0.5:
        spec["count_pad"] = True
    if spec["op"] == "max" and rng.random() < 0.12:
        spec["indices"] = True
    if spec["op"] == "max" and kernel == 3 and rng.random() < 0.06:
        spec["dilation"] = [2, 2]
    return spec


def head(rng: Random) -> Spec:
    if rng.random() < 0.25:
        shape = [rng.choice((1, 8, 32, 64)), rng.choice((100, 128, 256, 768, 1024)), log_uniform(rng, 20, 2048)]
        return {"op": pick(rng, {"max": 2, "avg": 1}), "shape": shape, "kernel": "global"}
    shape = feature_map(rng, (4, 7, 7, 7, 8, 10, 12, 14, 28, 56, 112))
    return {"op": pick(rng, {"avg": 5, "max": 1}), "shape": shape, "kernel": "global"}


def adaptive(rng: Random) -> Spec:
    shape, size = feature_map(rng, (10, 13, 14, 20, 32, 33, 60, 64, 65, 97)), rng.choice((2, 3, 4, 5, 6, 7))
    return {"op": pick(rng, {"avg": 3, "max": 1}), "shape": shape, "output_size": [size, size]}


def wide(rng: Random) -> Spec:
    shape, kernel = feature_map(rng, (10, 13, 19, 20, 26, 32, 40, 64)), pick(rng, {5: 4, 7: 1, 9: 2, 13: 2})
    return {"op": pick(rng, {"max": 4, "avg": 1}), "shape": shape, **window(2, kernel, 1, kernel // 2)}


def image(rng: Random) -> Spec:
    size = rng.choice(((224, 224), (256, 256), (480, 640), (512, 512), (720, 1280), (1024, 1024), (1080, 1920)))
    spec = {"op": rng.choice(("max", "avg")), "shape": [1, pick(rng, {1: 4, 3: 4, 4: 1}), *size]}
    spec["dtype"] = pick(rng, {"f32": 3, "u8": 2})
    if rng.random() < 0.4:
        factor = rng.choice((2, 2, 3, 4, 8, 16))
        return spec | window(2, factor, factor)
    radius = log_uniform(rng, 1, 15)
    return spec | window(2, 2 * radius + 1, 1, radius) | ({"count_pad": True} if spec["op"] == "avg" else {})


def series(rng: Random) -> Spec:
    spec = {"op": rng.choice(("max", "avg"))}
    if rng.random() < 0.35:
        length = log_uniform(rng, 500, 500_000)
        spec |= {"shape": [1, log_uniform(rng, 1, 64), length], "dtype": rng.choice(("f32", "f64"))}
        return spec | window(1, log_uniform(rng, 5, min(length / 4, 1000)), 1)
    shape = [rng.choice((1, 4, 16, 32)), rng.choice((16, 32, 64, 128, 256, 512)), log_uniform(rng, 50, 16_000)]
    sizes = {(2, 2, 0): 4, (3, 2, 1): 3, (3, 3, 0): 1, (4, 4, 0): 2, (5, 5, 0): 1, (3, 1, 1): 1, (4, 2, 2): 1}
    return spec | {"shape": shape, **window(1, *pick(rng, sizes))}


def volume(rng: Random) -> Spec:
    side = rng.choice((7, 14, 16, 28, 32, 48, 56, 64, 96))
    depth, channels = rng.choice((4, 8, 16, side)), max(8, log_uniform(rng, 500, 6000) // side // 8 * 8)
    spec = {"op": pick(rng, {"max": 3, "avg": 1}), "shape": [rng.choice((1, 1, 2, 4)), channels, depth, side, side]}
    spec |= window(3, *pick(rng, {(2, 2, 0): 4, (3, 2, 1): 2, (3, 1, 1): 1})) | {"dtype": "f32"}
    if rng.random() < 0.3:  # video networks often leave time alone
        spec["kernel"][0], spec["stride"][0], spec["pad"][0] = 1, 1, [0, 0]
    return spec


def suits_peers(spec: Spec) -> bool:
    elements = visits = math.prod(spec["shape"])
    if "stride" in spec:
        visits *= math.prod(spec["kernel"]) / math.prod(spec["stride"])
    return elements <= MOST_PEER_ELEMENTS and visits <= MOST_PEER_VISITS


def layer(rng: Random, _least: int) -> Case:
    """A layer of a plausible model, or an image or series filter."""
    family = pick(rng, {cnn: 45, head: 14, adaptive: 6, wide: 6, image: 9, series: 12, volume: 8})
    spec = next(s for s in map(family, itertools.repeat(rng)) if suits_peers(s))
    batch, channels, *size = spec["shape"]
    letters = "DHW"[-len(size) :]
    if rng.random() < 0.5:
        spec["layout"] = f"NC{letters}"
    else:
        spec |= {"layout": f"N{letters}C", "shape": [batch, *size, channels]}
    is_plain = family in (cnn, wide) and spec["op"] != "lp" and "indices" not in spec
    quantised = {"u8": 2, "i8": 2} if is_plain else {}
    spec.setdefault("dtype", pick(rng, {"f32": 28, "f16": 2, "bf16": 2, "f64": 1} | quantised))
    if family in (cnn, wide, volume) and spec["op"] != "lp" and spec["dtype"] == "f32" and rng.random() < 0.15:
        spec |= {"indices": True} if spec["op"] == "max" else {}
        return {"group": "backward", "spec": spec, "backward": True}
    return {"group": family.__name__, "spec": spec}


# The whole description.


def any_shape(rng: Random, elements: int) -> tuple[str, list[int]]:
    rank = pick(rng, {1: 25, 2: 52, 3: 18, 4: 4, 5: 1})
    forms = {"NC{}": 30, "N{}C": 30, "{}": 14, "{}C": 9, "C{}": 9, "NNC{}": 3, "N{}CC": 3, "N{}": 2}
    layout = pick(rng, forms).format("STDHW"[-rank:])
    if rank > 1 and rng.random() < 0.03:
        layout = "".join(rng.sample(layout, len(layout)))
    while True:
        draw = {"N": lambda: log_uniform(rng, 1, 32) if rng.random() < 0.5 else 1}
        draw["C"] = lambda: rng.choice((1, 2, 3, 3, 4, 7, 10, 16, 21, 32, 48, 64, 64, 96, 128, 256, 512, 1024))
        kept = [draw[letter]() if letter in draw else None for letter in layout]
        side = (elements / math.prod(filter(None, kept))) ** (1 / rank)
        if side >= 3:
            return layout, [extent or max(2, round(side * 2 ** rng.uniform(-0.5, 0.5))) for extent in kept]


def any_window(rng: Random, extent: int, kind: str) -> tuple[int, int, int]:
    """A kernel, stride and dilation that fit `extent`."""
    small = pick(rng, {1: 1, 2: 8, 3: 12, 4: 2, 5: 4, 7: 2})
    kernel = min(extent, small if rng.random() < 0.75 else log_uniform(rng, 6, 64 if extent < 5000 else 2000))
    stride = {"blocks": kernel, "sliding": 1, "strided": max(2, log_uniform(rng, 1, kernel + 1))}[kind]
    dilation = rng.choice((2, 2, 3, 4, 6)) if kind != "blocks" and rng.random() < 0.12 else 1
    return kernel, stride, dilation if (kernel - 1) * dilation < extent else 1


def any_geometry(rng: Random, size: list[int]) -> Spec:
    kind = pick(rng, {"blocks": 25, "sliding": 30, "strided": 25, "global": 10, "adaptive": 10})
    if kind == "global":
        return {"kernel": "global"}
    if kind == "adaptive":
        outputs = log_uniform(rng, 2, max(size))
        return {"output_size": [min(outputs, extent) for extent in size]}
    # Most windows are square: axes with one seed draw the same window.
    seeds = [rng.random()] * len(size) if rng.random() < 0.75 else [rng.random() for _ in size]
    axes = [any_window(Random(seed), extent, kind) for extent, seed in zip(size, seeds, strict=True)]
    kernel, stride, dilation = map(list, zip(*axes, strict=True))
    if max(kernel) == 1:
        return any_geometry(rng, size)
    spec: Spec = {"kernel": kernel, "stride": stride} | ({"dilation": dilation} if max(dilation) > 1 else {})
    reach = [(k - 1) * d for k, _, d in axes]
    pad = pick(rng, {"valid": 40 if kind == "blocks" else 8, "centred": 8, "same": 4, "same_lower": 1, "causal": 1})
    if pad != "valid":
        spec["pad"] = {"centred": [[r // 2] * 2 for r in reach], "causal": [[r, 0] for r in reach]}.get(pad, pad)
        borders = {"ignore": 10, "constant": 2, "edge": 2, "reflect": 2, "symmetric": 2, "wrap": 1}
        spec["border"] = pick(rng, borders)
    if kind != "sliding" and not pad.startswith("same") and rng.random() < 0.2:
        spec["ceil"] = pick(rng, {True: 4, "keep": 1})
    return spec


def anything(rng: Random, least: int) -> Case:
    """Any description, in any direction, on any kind of array."""
    layout, shape = any_shape(rng, log_uniform(rng, least, max(2 * least, MOST_ELEMENTS)))
    op = pick(rng, {"max": 36, "min": 10, "avg": 32, "sum": 13, "lp": 9})
    floats = {"f32": 42, "f64": 12, "f16": 7, "bf16": 7}
    integers = {"u8": 10, "i8": 4, "u16": 4, "i16": 4, "i32": 4, "i64": 3} | ({} if op == "avg" else {"bool": 3})
    dtype = pick(rng, floats if op == "lp" else floats | integers)
    spec = {"op": op, "shape": shape, "layout": layout, "dtype": dtype}
    spec |= any_geometry(rng, [extent for extent, letter in zip(shape, layout, strict=True) if letter not in "NC"])
    if op == "lp":
        spec["p"] = pick(rng, {2: 8, 1: 2, 3: 2, 1.5: 1, 4.2: 1, "inf": 1})
    if op == "avg" and spec.get("border") == "ignore" and rng.random() < 0.4:
        spec["count_pad"] = True
    elif op == "avg" and rng.random() < 0.04:
        spec["divisor"] = rng.randint(2, 9)
    if op in ("max", "min") and rng.random() < 0.22:
        spec["indices"] = True
    if dtype in FLOATS and rng.random() < 0.12:
        spec["nan"] = "skip"

    case = {"group": op, "spec": spec}
    if op == "max" and "indices" in spec and rng.random() < 0.3:
        case |= {"group": "unpool", "unpool": True}
    elif dtype in FLOATS and rng.random() < 0.18:
        case |= {"group": "backward", "backward": True}
    nans = {"some-nan": 40 if "nan" in spec else 2, "all-nan": 4} if dtype in FLOATS else {}
    extras = {
        "data": pick(rng, {None: 40, "constant": 3, "sorted": 3} | nans),
        "view": pick(rng, {None: 40, "cropped": 4, "transposed": 3, "stepped": 2, "reversed": 1}),
        "offset": pick(rng, {None: 1, 16: 1, 32: 1, 48: 1}),  # malloc aligns to 16 bytes
    }
    return case | {key: value for key, value in extras.items() if value}


MODES: dict[str, Callable[[Random, int], Case]] = {"peers": layer, "all": anything}


def cases(mode: str, seed: int, least: int) -> Iterator[Case]:
    """An endless run of cases with at least `least` input elements."""
    rng = Random(seed)
    drawn = (MODES[mode](rng, least) for _ in itertools.count())
    for number, case in enumerate(case for case in drawn if math.prod(case["spec"]["shape"]) >= least):
        spec = case["spec"]
        yield {"group": case["group"], "name": f"{number}-{spec['op']}-{spec['layout']}-{spec['dtype']}".lower()} | case
