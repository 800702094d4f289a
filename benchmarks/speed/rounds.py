"""How a contender answers compare.py: each line on stdin asks for one timing."""

import sys
import time
from collections.abc import Callable


def answer(work: Callable[[], object], units: int = 1) -> None:
    """Prints the milliseconds a unit. An empty line first says that the imports are over."""
    print(flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        work()
        print(1000 * (time.perf_counter() - start) / units, flush=True)
