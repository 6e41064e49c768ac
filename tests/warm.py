"""Compile on all cores before the tests, whose workers would each compile the same kernels."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from fastot._precompile import STEPS


def run(index):
    start = time.process_time()
    STEPS[index]()
    return time.process_time() - start


if __name__ == "__main__":
    workers = min(len(STEPS), multiprocessing.cpu_count())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        print(f"Kernels ready after {sum(pool.map(run, range(len(STEPS)))):.0f} s of CPU time")
