"""Matrix products: tiles on the micro-kernel, and dot products for narrow results."""
