"""GPU drivers, the probe that proves them, and running steps on them."""
