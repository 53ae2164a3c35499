#!/usr/bin/env python3
"""Models the multiplying loops of an AArch64 library with llvm-mca, and fails on a spill or below 90% of their peak.

The model has its operands in the level-1 cache. It leaves out the one loop that packs B as it goes, which runs only for
the first six rows of a block.
"""

import re
import subprocess
import sys
from typing import NamedTuple

CORES = ["cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2", "apple-m1"]
SUMS = 24
MAX_LOOP_BYTES = 1600
ITERATIONS, MIN_SHARE = 200, 0.9
BRANCH = re.compile(r"((?:b|b\.\w+|cbn?z|tbn?z)\s.*?)0x([0-9a-f]+)")


class Kind(NamedTuple):
    instruction: str
    # In depth, for each turn of a loop.
    steps: tuple[int, ...]
    last_lane: str
    factors: str


# The GEMM's loop has 8 steps, the listed multiplication's has 4, and that of bytes has 2.
KINDS = [Kind("fmla", (8, 4), ".s[3]", "v30.4s, v31.s[1]"), Kind("sdot", (2,), ".4b[1]", "v30.16b, v31.4b[1]")]


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def loops_of(code: list[tuple[str, str]], kind: Kind) -> list[list[str]]:
    """The shortest loop around each run of multiply-adds that take their factors from lanes."""
    index_of = {address: index for index, (address, _) in enumerate(code)}
    loops: dict[int, list[str]] = {}
    for end, (address, text) in enumerate(code):
        branch = BRANCH.fullmatch(text)
        if branch and 0 < int(address, 16) - int(branch[2], 16) < MAX_LOOP_BYTES:
            start = index_of[branch[2]]
            lines = [line for _, line in code[start : end + 1]]
            body = [BRANCH.sub(r"\1top", line) if BRANCH.fullmatch(line) else line for line in lines]
            products = [start + index for index, line in enumerate(body) if line.startswith(kind.instruction)]
            sums = {line.split()[1] for line in body if line.startswith(kind.instruction)}
            has_shape = len(products) in [SUMS * steps for steps in kind.steps] and len(sums) >= SUMS
            if has_shape and any(line.endswith(kind.last_lane) for line in body):
                loops[products[0]] = min(body, loops.get(products[0], body), key=len)
    return [body for body in loops.values() if not any(re.match(r"st\w+\sq.*\[x", line) for line in body)]


def cycles_for_each_product(core: str, kind: Kind, body: list[str]) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text="\n".join(["top:", *body]))
    products = ITERATIONS * sum(line.startswith(kind.instruction) for line in body)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / products


def main() -> None:
    listing = output_of("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", sys.argv[1])
    code = re.findall(r"^ +([0-9a-f]+):\s+(.*?)(?: *<.*| *//.*)?$", listing, re.M)
    lowest = 1.0
    for kind in KINDS:
        loops = loops_of(code, kind)
        if not loops or any(re.search(r"\sq\d.*\[sp", line) for body in loops for line in body):
            sys.exit(f"no loop has {kind.instruction} by lane, or one spills")
        bare = [f"{kind.instruction} v{index % SUMS}.4s, {kind.factors}" for index in range(8 * SUMS)]
        for core in CORES:
            peak = cycles_for_each_product(core, kind, bare)
            shares = [peak / cycles_for_each_product(core, kind, body) for body in loops]
            print(f"{core:12} {' '.join(f'{share:.1%}' for share in shares)} of the peak of {kind.instruction}")
            lowest = min(lowest, *shares)
    sys.exit(lowest < MIN_SHARE)


if __name__ == "__main__":
    main()
