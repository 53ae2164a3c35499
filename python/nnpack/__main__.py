"""Runs an unchanged script with the hooks for PyTorch and ONNX Runtime. Given a .onnx file, it times that model."""

import argparse
import runpy
import sys
from pathlib import Path

from nnpack import _report, _workers


def main() -> None:
    # What follows a script is its own.
    has_model = [argument.lower().endswith(".onnx") for argument in sys.argv[1:]]
    if has_model and (has_model[0] or (any(has_model) and sys.argv[1].startswith("-"))):
        return _report.main(sys.argv[1:])
    parser = argparse.ArgumentParser(prog="python -m nnpack", description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.exists():
        parser.error(f"{script} does not exist")
    if not _workers.installed_libraries():
        parser.error("neither PyTorch nor ONNX Runtime is installed")
    _workers.enable_here_and_in_workers()
    sys.argv, sys.path[0] = sys.argv[1:], str(script.resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
