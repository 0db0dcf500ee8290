"""Settings, with the names of targets checked at once."""

from lanewise.base.options import configure, options, target_checks
from lanewise.targets.table import target_named

__all__ = ["configure", "options"]

target_checks.append(target_named)
