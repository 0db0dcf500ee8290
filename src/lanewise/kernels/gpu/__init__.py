"""GPU schedules. They share the formulas and the epilogue with the CPU's kernels."""
