"""Reading and writing at arrays of indices."""
