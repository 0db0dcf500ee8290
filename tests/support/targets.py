"""The targets that tests run on."""

from lanewise.targets.host import host_target, runs_here
from lanewise.targets.table import CPU_TARGETS, target_named

HOST = host_target().name
_NAMED = [name for name in CPU_TARGETS if runs_here(target_named(name))]
RUNNABLE = list(dict.fromkeys([*_NAMED, HOST]))
