"""From the bytes of a model to a flat list of nodes."""
