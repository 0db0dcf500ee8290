"""`--perf-template`: the line that the timing modes print for each case."""

import re
from collections.abc import Callable

from lanewise.cli.bench.syntax.errors import InputError, quote, suggest
from lanewise.cli.bench.syntax.options import DRIVER_NAMES, driver_named

_FIGURES = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%,%-peak%"
DEFAULT_TEMPLATE = f"perf,%engine%,%impl%,%name%,%prb%,{_FIGURES}"
_CSV_TEMPLATE = f"perf,%engine%,%impl%,%name%,%dir%,%dt%,%alg%,%attr%,%desc%,{_FIGURES}"

NUMBER_FIELDS = ("ops", "flops", "iobytes", "bw", "time", "ctime", "peak")
_TEXT_FIELDS = ("engine", "impl", "name", "prb", "desc", "DESC", "driver", "idx", "attr")
# A statistic (- least, 0 mean, + most), a unit, and the field's name.
_FIELD = re.compile(r"%([-0+]?)([KMG]?)([^%]*)%")


def parse_template(text: str) -> str:
    template = {"def": DEFAULT_TEMPLATE, "csv": _CSV_TEMPLATE}.get(text, text)
    options = [option.name for name in DRIVER_NAMES for option in driver_named(name).options]
    known = {*NUMBER_FIELDS, *_TEXT_FIELDS, *options}
    for _, _, name in _FIELD.findall(template):
        if name not in known:
            raise InputError(f"{quote(name)} is no field of a template{suggest(name, known)}")
    return template


def fill_template(template: str, field_text: Callable[[str, str, str], str]) -> str:
    """`template` with each field replaced by `field_text(statistic, unit, name)`."""
    return _FIELD.sub(lambda match: field_text(*match.groups()), template)
