"""The traced graph, as data."""
