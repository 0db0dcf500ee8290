"""Finds reductions that can run on a block of rows one after another, and makes them one `Nest`."""
