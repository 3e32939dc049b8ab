"""How table.py times a call beside its peers, and sums up the ratios."""

import time
from typing import NamedTuple

from measures import best_time
from peers import in_child

LIMIT = 5.0
BUDGET = 0.02  # seconds for which a call is repeated in each turn


class Timing(NamedTuple):
    seconds: float
    peer: str | None  # the fastest, or None if all were cut short
    ratio: float  # its time over ours, which is at least this if there is no `peer`

    def ratio_text(self):
        return f"{self.ratio:.{self.ratio < 10:d}f}" if self.peer else f">{self.ratio:g}"


def versus(ours, peers):
    """Time `ours` and the fastest of `peers`, a dict of functions, in turn."""
    functions = {None: ours} | peers
    time.sleep(0.1)  # for the last peer's BLAS threads to stop spinning
    rounds = [{name: best_time(function, BUDGET)[0] for name, function in functions.items()} for _ in range(3)]
    least = {name: min(times[name] for times in rounds) for name in functions}
    peer = min(peers, key=least.get)
    return Timing(least[None], peer, least[peer] / least[None])


def versus_slow(ours, peers):
    """Do the same for peers that may take long. Each runs in a forked process, so that it can be cut short."""
    ours()
    best = Timing(best_time(ours)[0], None, LIMIT)
    for name, peer in peers.items():
        for seconds in in_child([lambda peer=peer: best_time(peer)[0]], 1.2 * best.ratio * best.seconds + 0.5):
            if seconds < best.ratio * best.seconds:
                best = Timing(best.seconds, name, seconds / best.seconds)
    return best


def ratio_range(timings):
    """Return the least and the greatest ratio as text. The latter is a lower bound if any peer was cut short."""
    if not timings:
        return ""
    low, high = (pick(timings, key=lambda timing: timing.ratio) for pick in (min, max))
    if not all(timing.peer for timing in timings):
        high = Timing(high.seconds, None, round(high.ratio))
    return " to ".join(dict.fromkeys(timing.ratio_text() for timing in (low, high)))


def print_summary(results):
    """`results` holds each feature's timings, by their inputs."""
    print("\n| Feature | Tiny inputs | Larger inputs | Where a peer wins |\n|---|--:|--:|---|")
    for feature, timings in results.items():
        tiny = ratio_range([timing for label, timing in timings.items() if "tiny" in label])
        larger = ratio_range([timing for label, timing in timings.items() if "tiny" not in label])
        losses = "; ".join(f"{timing.peer} ({label})" for label, timing in timings.items() if timing.ratio < 1)
        print(f"| {feature} | {tiny} | {larger} | {losses} |")
