"""Element-wise work on its own, and copies."""
