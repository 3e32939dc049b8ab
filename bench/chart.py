"""Draw docs/speedup.svg from the first table of docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("\n## ")[1]
rows = sorted(
    (float(ratio), name) for name, ratio in re.findall(r"^\| (\S+) \|.*\*\*([\d.]+)x\*\*", section, re.MULTILINE)
)

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fastlogit"}
figure, ax = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
bars = ax.barh([name for _, name in rows], [ratio - 1 for ratio, _ in rows], left=1, color="#2f6f9f")
ax.bar_label(bars, [f"{ratio:g}x" for ratio, _ in rows], padding=3)
ax.set(xscale="log", xlim=(1, 1.5 * rows[-1][0]), xlabel="Speed-up over the fastest peer, to the same objective")
ax.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
ax.margins(y=0.01)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speedup.svg", metadata={"Date": None})
