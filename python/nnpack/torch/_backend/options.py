"""What `torch.compile(..., options=...)` may say."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple


class Options(NamedTuple):
    # The weights no longer change after the first call.
    freezing: bool = False
    plain_sums: bool = False
    reduced_precision: bool = False


_reported: set[str] = set()


def read_options(given: Mapping[str, Any]) -> Options:
    unknown = given.keys() - Options._fields - _reported
    if unknown:
        _reported.update(unknown)
        known = ", ".join(Options._fields)
        warnings.warn(f"nnpack ignores the options {sorted(unknown)}: its own are {known}", stacklevel=2)
    options = Options(*(bool(given.get(name)) for name in Options._fields))
    if options.plain_sums and options.reduced_precision:
        raise ValueError("plain_sums excludes reduced_precision")
    return options
