"""Rolling: turns the repeats that a Python loop leaves in a graph into one native loop."""
