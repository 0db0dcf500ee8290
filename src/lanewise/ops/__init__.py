"""The traced value, and the operations and rewrites that every front end shares."""

import sys

from lanewise.ops import hooks

hooks.finders.append(lambda name: getattr(sys.modules["lanewise"], name))
