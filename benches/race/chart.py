"""Draws the race's output as an SVG chart. Usage: chart.py TITLE < race.txt > race.svg"""

import math
import sys
from collections import defaultdict

LEFT, WIDTH, ROW, TOP = 90, 560, 22, 52
LOWEST, HIGHEST = 0.5, 8.0


def position(ratio: float) -> float:
    """Ratios beyond the axis sit at its end."""
    return LEFT + WIDTH * math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)


def main() -> None:
    suites: defaultdict[str, list[float]] = defaultdict(list)
    with_original = set()
    for line in sys.stdin:
        if line.count("|") == 2 and "/" in line.split()[0]:
            suites[line.split("/")[0]].append(float(line.split("|")[2].split()[0]))
            if line.split("|")[1].split()[0][0].isdigit():
                with_original.add(line.split("/")[0])
    bottom = TOP + ROW * len(suites)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 190}" height="{bottom + 30}"')
    print(' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print(f'<text x="10" y="20" font-weight="bold">{sys.argv[1]}</text>')
    print('<text x="10" y="38">Speed over the faster peer named. Bars: geometric means. Dots: layers.</text>')
    for tick in (0.5, 1, 2, 4, 8):
        x, colour = position(tick), "black" if tick == 1 else "#ddd"
        print(f'<path d="M{x:.0f} {TOP}V{bottom}" stroke="{colour}"/>')
        print(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{tick}x{"+" * (tick == HIGHEST)}</text>')
    for row, (suite, ratios) in enumerate(suites.items()):
        y, mean = TOP + ROW * row + ROW // 2, math.exp(sum(map(math.log, ratios)) / len(ratios))
        print(f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{suite}</text>')
        print(f'<path d="M{position(1):.0f} {y}H{position(mean):.0f}" stroke="#9cc3e6" stroke-width="14"/>')
        print("".join(f'<circle cx="{position(ratio):.0f}" cy="{y}" r="2.5" fill="#1b4f80"/>' for ratio in ratios))
        peers = "NNPACK, oneDNN" if suite in with_original else "oneDNN"
        print(f'<text x="{LEFT + WIDTH + 14}" y="{y + 4}">{mean:.2f}x {peers}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
