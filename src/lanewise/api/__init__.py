"""What users call."""

import sys

from lanewise.graph import hooks

hooks.finders.append(lambda name: getattr(sys.modules["lanewise"], name))
