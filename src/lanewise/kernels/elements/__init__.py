"""What each term of a formula computes."""
