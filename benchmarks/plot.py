"""Draws a whole run: how far each measure is from its target, and the spread of the wakes."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

MET, MISSED = "#2a7f62", "#c8553d"
WAKES = {
    "frozen": ("Roost, from frozen", "#7fb7be", "-"),
    "local": ("Roost, from a local snapshot", MET, "-"),
    "elsewhere": ("Roost, on another worker", "#3d5a80", "-"),
    "in advance": ("runsc in a ready sandbox", "#777777", "--"),
    "plain": ("plain runsc", "#222222", "--"),
}


def draw_targets(axes, targets):
    margins = [
        each["at_most"] / each["value"] if "at_most" in each else each["value"] / each["at_least"] for each in targets
    ]
    colours = [MET if margin >= 1 else MISSED for margin in margins]
    bars = axes.barh([each["name"] for each in targets], [margin - 1 for margin in margins], left=1, color=colours)
    axes.bar_label(bars, [f"{each['value']:.3g}" for each in targets], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*margins, 0.5) / 1.5, max(*margins, 2) * 1.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times better than the target. Labels give the measured figure.")
    axes.invert_yaxis()


def draw_wakes(axes, samples):
    for kind, (label, colour, style) in WAKES.items():
        axes.ecdf([seconds * 1000 for seconds in samples[kind]], label=label, color=colour, linestyle=style)
    axes.set(xlabel="ms until the first response", ylabel="Share of wakes", xlim=(0, None))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def main(source, image):
    records = [json.loads(line) for line in Path(source).read_text().splitlines()]
    pyplot.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    upper, lower = pyplot.figure(figsize=(9, 7.5), layout="constrained").subfigures(2, height_ratios=(3, 2))
    draw_targets(upper.subplots(), [each for each in records if "value" in each])
    draw_wakes(lower.subplots(), next(each["wakes"] for each in records if "wakes" in each))
    pyplot.savefig(image, metadata={"Date": None, "Creator": None} if image.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
