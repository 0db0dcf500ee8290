"""From selected IR to machine code. Nothing here matches a pattern."""
