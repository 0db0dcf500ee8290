"""Other libraries, behind the calls that the suites make."""
