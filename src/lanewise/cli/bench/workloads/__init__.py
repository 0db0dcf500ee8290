"""A module per driver: it makes the data of a case, and says how to run and to check it."""
