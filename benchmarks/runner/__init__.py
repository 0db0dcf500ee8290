"""Times the suites, checks their results, and writes the performance page."""
