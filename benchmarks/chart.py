"""The one chart: a panel for each workload, with a bar for each contender."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(results: dict[str, dict[str, Any]], path: Path) -> None:
    """`results` are by workload and contender. One that failed its audit gets no bar."""
    rates = {
        workload: {name: one["msg_per_s"] for name, one in contenders.items() if one["ok"]}
        for workload, contenders in results.items()
    }
    heights = [len(contenders) + 1 for contenders in rates.values()]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 0.5), layout="constrained")
    panels = figure.subplots(len(rates), height_ratios=heights, squeeze=False)[:, 0]
    for panel, (workload, contenders) in zip(panels, rates.items(), strict=True):
        names = sorted(contenders, key=contenders.__getitem__)
        colours = ["#1f6feb" if name.startswith("metroline") else "#a8b1bb" for name in names]
        bars = panel.barh(names, [contenders[name] for name in names], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(f"{workload}: messages a second", loc="left", fontweight="bold", size=10)
        panel.margins(x=0.1)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
