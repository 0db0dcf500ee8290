"""What is raced. `catalogue.py` lists the suites."""
