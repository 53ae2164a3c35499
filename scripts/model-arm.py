#!/usr/bin/env python3
"""Models the multiplying loops of an AArch64 library with llvm-mca, and fails on a spill or below 90% of the FMA peak.

The model has its operands in the level-1 cache. It leaves out the one loop that packs B as it goes, which runs only for
the first six rows of a block.
"""

import re
import subprocess
import sys

CORES = ["cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2", "apple-m1"]
SUMS = 24
# The GEMM's loop has 8 steps, and the listed multiplication's has 4.
MULTIPLY_ADDS = (8 * SUMS, 4 * SUMS)
MAX_LOOP_BYTES = 1600
ITERATIONS, MIN_SHARE = 200, 0.9
BRANCH = re.compile(r"((?:b|b\.\w+|cbn?z|tbn?z)\s.*?)0x([0-9a-f]+)")


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def multiplying_loops(library: str) -> list[list[str]]:
    """The shortest loop around each run of multiply-adds that take their factors from all lanes."""
    listing = output_of("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", library)
    code = re.findall(r"^ +([0-9a-f]+):\s+(.*?)(?: *<.*| *//.*)?$", listing, re.M)
    index_of = {address: index for index, (address, _) in enumerate(code)}
    loops: dict[int, list[str]] = {}
    for end, (address, text) in enumerate(code):
        branch = BRANCH.fullmatch(text)
        if branch and 0 < int(address, 16) - int(branch[2], 16) < MAX_LOOP_BYTES:
            start = index_of[branch[2]]
            lines = [line for _, line in code[start : end + 1]]
            body = [BRANCH.sub(r"\1top", line) if BRANCH.fullmatch(line) else line for line in lines]
            products = [start + index for index, line in enumerate(body) if line.startswith("fmla")]
            sums = {line.split()[1] for line in body if line.startswith("fmla")}
            if len(products) in MULTIPLY_ADDS and len(sums) >= SUMS and any(line.endswith(".s[3]") for line in body):
                loops[products[0]] = min(body, loops.get(products[0], body), key=len)
    return [body for body in loops.values() if not any(re.match(r"st\w+\sq.*\[x", line) for line in body)]


def cycles_for_each_product(core: str, body: list[str]) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text="\n".join(["top:", *body]))
    products = ITERATIONS * sum(line.startswith("fmla") for line in body)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / products


def main() -> None:
    loops = multiplying_loops(sys.argv[1])
    if not loops or any(re.search(r"\sq\d.*\[sp", line) for body in loops for line in body):
        sys.exit("no loop multiplies by lane, or one spills")
    bare = [f"fmla v{index % SUMS}.4s, v30.4s, v31.s[1]" for index in range(MULTIPLY_ADDS[0])]
    lowest = 1.0
    for core in CORES:
        shares = [cycles_for_each_product(core, bare) / cycles_for_each_product(core, body) for body in loops]
        print(f"{core:12} {' '.join(f'{share:.1%}' for share in shares)} of the FMA peak")
        lowest = min(lowest, *shares)
    sys.exit(lowest < MIN_SHARE)


if __name__ == "__main__":
    main()
