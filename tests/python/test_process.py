"""Threads, `fork`, and what importing costs."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support import STEM, assert_same, random

import poolc

SPEC = {**STEM, "shape": [2, 16, 64, 64]}
FORKS = f"""
import os, signal, threading, numpy as np, poolc

kernel = poolc.compile({SPEC})
x = np.random.default_rng(0).random(kernel.input_shape, np.float32)
y = kernel(x)

def call():
    while True:
        kernel(x)

def compile():
    for width in range(2, 10**9):
        poolc.max_pool(np.zeros(width), 2)

for work in (call, compile):
    threading.Thread(target=work, daemon=True).start()
for _ in range(20):
    if os.fork() == 0:
        signal.alarm(30)
        fresh = poolc.max_pool(x, 3, stride=2, pad=1, layout="NCHW")
        os._exit(not (np.array_equal(kernel(x), y) and np.array_equal(fresh, y)))
    assert os.wait()[1] == 0
"""


def test_threads_share_a_kernel_and_the_cache():
    kernel = poolc.compile(SPEC)

    def work(seed):
        x = random(SPEC["shape"], seed=seed)
        want = poolc.max_pool(x, 3, stride=2, pad=1, layout="NCHW", threads=1)
        for _ in range(20):
            assert_same(kernel(x), want)
        assert poolc.sum_pool(np.ones(seed + 1), "global") == seed + 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


def test_the_gil_is_released():
    kernel = poolc.compile({"op": "max", "shape": [1 << 20], "kernel": 2}, threads=1)
    x, y = np.ones(kernel.input_shape, np.float32), np.empty(kernel.output_shape, np.float32)
    gate, has_run = threading.Lock(), []
    gate.acquire()
    thread = threading.Thread(target=lambda: has_run.append(gate.acquire()))
    interval = sys.getswitchinterval()
    # The other thread can now run only if this one lets go of the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        for _ in range(10_000):
            if not has_run:
                kernel(x, out=y)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_child_forked_amid_calls_and_compilations_works():
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=120)


def test_only_numpy_is_imported():
    code = "import sys, poolc; poolc.max_pool([1, 2], 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "onnx", "dask", "ml_dtypes"} & set(modules)
