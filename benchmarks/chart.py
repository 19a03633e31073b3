"""Draws the README's chart from the JSON of the host and the microcontroller benchmarks.

python -m benchmarks.chart host.json microcontrollers.json docs/speed.svg
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.models import HEADLINE

Ratios = Mapping[str, Mapping[str, float]]
"""By series, and then by model."""

_COLOURS = ("#2b6cb0", "#dd8a2e")
_BAR = 0.4


def host_ratios(rows: list[list[Any]]) -> Ratios:
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for model, precision, threads, ratio in rows:
        if threads == 1 and model in {each.name for each in HEADLINE}:
            ratios[precision.removeprefix("dynamic-")][model] = ratio
    return ratios


def draw(axes: Axes, title: str, ratios: Ratios) -> None:
    models = list(next(iter(ratios.values())))
    for number, (series, colour) in enumerate(zip(ratios, _COLOURS, strict=True)):
        places = [row + (number - 0.5) * _BAR for row in range(len(models))]
        lengths = [ratios[series][model] for model in models]
        bars = axes.barh(places, lengths, _BAR * 0.9, color=colour, label=series)
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white", fontsize=9)
    axes.axvline(1, color="#555555", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(models)), models)
    axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1 = the peer"])
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    for name in ("host", "microcontrollers", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    figure = Figure((9.5, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(
        left,
        "Latency on one x86-64 core, over the fastest of\n"
        "ExecuTorch, ONNX Runtime, OpenVINO, ncnn and MNN",
        host_ratios(json.loads(arguments.host.read_text())["ratios"]),
    )
    draw(
        right,
        "Instructions under QEMU in int8, over those of\nTFLite Micro with CMSIS-NN",
        json.loads(arguments.microcontrollers.read_text()),
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(arguments.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
