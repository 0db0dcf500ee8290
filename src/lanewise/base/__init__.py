"""What every package may use: errors, counters, the verbose log, and run-time sizes."""
