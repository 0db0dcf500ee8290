"""Element-wise work and reductions whose lengths differ by the round of a loop."""
