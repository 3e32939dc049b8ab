"""Draw docs/speedup.svg from the tables of workloads in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("\n## ")[1]

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fastlogit", "font.size": 9}
figure, ax = plt.subplots(figsize=(6.4, 7.2), layout="constrained")
for group in section.split("\n### ")[1:]:
    found = re.findall(r"^\| (\S+) \|.*\*\*([\d.]+)x\*\*", group, re.MULTILINE)
    rows = sorted(((float(ratio), name) for name, ratio in found), reverse=True)
    bars = ax.barh([name for _, name in rows], [ratio - 1 for ratio, _ in rows], left=1, label=group.partition("\n")[0])
    ax.bar_label(bars, [f"{ratio:g}x" for ratio, _ in rows], padding=3)
ticks = [1, 2, 5, 10, 20, 50, 100]
ax.set(xscale="log", xlim=(1, 200), xlabel="Speed-up over the fastest peer, to the same objective")
ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
ax.margins(y=0.01)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=3, frameon=False)
figure.savefig(DOCS / "speedup.svg", metadata={"Date": None})
