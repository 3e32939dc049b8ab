"""A large table of categorical columns: the time of its fit, and the memory that it takes beyond the frame.

python bench/frames.py          # 10 million rows of 20 columns, one with a million levels
python bench/frames.py 1000000  # fewer rows
"""

import sys
import time
import tracemalloc

from suite import problems

from fastlogit import LogisticRegression

LEVEL_COUNTS = (2, 3, 5, 7, 10, 12, 20, 24, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000, 50_000, 1_000_000)


def main(n_rows):
    X, y = problems.frame(n_rows, LEVEL_COUNTS)
    model = LogisticRegression().fit(X[:200_000], y[:200_000])  # compiles
    tracemalloc.start()
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    peak = tracemalloc.get_traced_memory()[1]
    print(f"{seconds:.2f} s, {model.n_passes_:.0f} passes of {model.strategy_}")
    print(f"The frame takes {X.memory_usage().sum() / 1e6:.0f} MB, and the fit {peak / 1e6:.0f} MB more.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
