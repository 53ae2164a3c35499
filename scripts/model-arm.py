#!/usr/bin/env python3
"""Models the GEMM's innermost loop of an AArch64 library with llvm-mca, and fails below 90% of the FMA peak.

The loop is taken with one burst of prefetches in each turn, and with its operands in the level-1 cache.
"""

import re
import subprocess
import sys

CORES = ["cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2", "apple-m1"]
# 6 rows of 4 vectors, through 8 steps.
SUMS, MULTIPLY_ADDS = 24, 192
ITERATIONS, MIN_SHARE = 200, 0.9


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def multiplying_loops(library: str) -> list[list[str]]:
    """The shortest loop around each run of multiply-adds that take their factors from all lanes."""
    listing = output_of("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", library)
    code = [
        (int(address, 16), text)
        for address, text in re.findall(r"^ +([0-9a-f]+):\s+(.*?)(?: *<.*| *//.*)?$", listing, re.M)
    ]
    index_of = {address: index for index, (address, _) in enumerate(code)}
    loops: dict[int, list[str]] = {}
    for end, (address, text) in enumerate(code):
        target = re.fullmatch(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+)", text)
        if target and 0 < address - int(target[1], 16) < 8 * MULTIPLY_ADDS:
            start = index_of[int(target[1], 16)]
            body = [
                re.sub(r"^((?:b|b\.\w+|cbn?z|tbn?z)\s.*?)0x[0-9a-f]+$", r"\1top", line)
                for _, line in code[start : end + 1]
            ]
            products = [start + index for index, line in enumerate(body) if line.startswith("fmla")]
            if len(products) == MULTIPLY_ADDS and any(line.endswith(".s[3]") for line in body):
                loops[products[0]] = min(body, loops.get(products[0], body), key=len)
    return list(loops.values())


def cycles(core: str, body: list[str]) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text="\n".join(["top:", *body]))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    loops = multiplying_loops(sys.argv[1])
    if not loops:
        sys.exit("no loop multiplies by lane")
    bare = [f"fmla v{index % SUMS}.4s, v30.4s, v31.s[1]" for index in range(MULTIPLY_ADDS)]
    lowest = 1.0
    for core in CORES:
        shares = [cycles(core, bare) / cycles(core, body) for body in loops]
        print(f"{core:12} {' '.join(f'{share:.1%}' for share in shares)} of the FMA peak")
        lowest = min(lowest, *shares)
    sys.exit(lowest < MIN_SHARE)


if __name__ == "__main__":
    main()
