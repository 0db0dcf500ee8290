"""Each target as data, and detection of the host."""
