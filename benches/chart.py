"""Draws the races' output as one SVG chart. Usage: cat {files,engines,networks,layers,c}.txt | chart.py TITLE"""

import re
import statistics
import sys
from collections import defaultdict
from math import log

LEFT, WIDTH, RIGHT, ROW, TOP = 250, 400, 250, 22, 52
LOWEST, HIGHEST = 0.5, 8.0
# The suites that are drawn, each with what it times and its peer.
SUITES = {
    "floats": ("published files", "ONNX Runtime, OpenVINO"),
    "quantised": ("published files: quantised", "ONNX Runtime, OpenVINO"),
    "onnx": ("networks: ONNX", "ONNX Runtime, OpenVINO"),
    "onnx-reduced": ("networks: ONNX, reduced precision", "ONNX Runtime, OpenVINO"),
    "compiled": ("networks: torch.compile", "ONNX Runtime, OpenVINO"),
    "eager": ("networks: eager inference", "PyTorch"),
    "train": ("networks: training", "PyTorch"),
    "last": ("PyTorch layers: channels-last", "PyTorch"),
    "transposed": ("PyTorch layers: transposed", "PyTorch"),
    "volumes": ("PyTorch layers: volumes", "PyTorch"),
    "signals": ("PyTorch layers: signals", "PyTorch"),
    "compute": ("C layers: one image", "NNPACK, oneDNN"),
    "forward": ("C layers: a batch", "NNPACK, oneDNN"),
    "dgrad": ("C layers: input gradient", "oneDNN"),
    "wgrad": ("C layers: kernel gradient", "oneDNN"),
}


def position(ratio: float) -> float:
    """Ratios beyond the axis sit at its end."""
    return LEFT + WIDTH * log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / log(HIGHEST / LOWEST)


def main() -> None:
    ratios: defaultdict[str, list[float]] = defaultdict(list)
    for line in sys.stdin:
        if found := re.match(r"([\w-]+)/\S+ +(?:x|.*\|.*\|) +([\d.]+)", line):
            ratios[found[1].removesuffix("-modern")].append(float(found[2]))
    bottom = TOP + ROW * len(SUITES)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + RIGHT}" height="{bottom + 30}"')
    print(' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print(f'<text x="10" y="20" font-weight="bold">{sys.argv[1]}</text>')
    print('<text x="10" y="38">Speed over the faster peer named. Bars: geometric means. Dots: single entries.</text>')
    for tick in (0.5, 1, 2, 4, 8):
        x, colour = position(tick), "black" if tick == 1 else "#ddd"
        print(f'<path d="M{x:.0f} {TOP}V{bottom}" stroke="{colour}"/>')
        print(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{tick}x{"+" * (tick == HIGHEST)}</text>')
    for row, (suite, (name, peers)) in enumerate(SUITES.items()):
        y, mean = TOP + ROW * row + ROW // 2, statistics.geometric_mean(ratios[suite])
        print(f'<text x="{LEFT - 14}" y="{y + 4}" text-anchor="end">{name}</text>')
        print(f'<path d="M{position(1):.0f} {y}H{position(mean):.0f}" stroke="#9cc3e6" stroke-width="14"/>')
        print("".join(f'<circle cx="{position(each):.0f}" cy="{y}" r="2.5" fill="#1b4f80"/>' for each in ratios[suite]))
        print(f'<text x="{LEFT + WIDTH + 14}" y="{y + 4}">{mean:.2f}x {peers}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
