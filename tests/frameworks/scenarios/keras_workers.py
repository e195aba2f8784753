"""Starts four Keras workers together on one card. Each keeps its memory until all have finished."""

import multiprocessing
import os
import runpy
import sys


def work(together):
    try:
        runpy.run_path(os.path.join(os.path.dirname(__file__), "keras_fit.py"))
    except BaseException:
        together.abort()
        raise
    together.wait()


if __name__ == "__main__":
    together = multiprocessing.Barrier(4)
    workers = [multiprocessing.Process(target=work, args=[together]) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode != 0 for worker in workers))
