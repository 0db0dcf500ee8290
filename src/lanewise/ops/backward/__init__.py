"""Backward operations, and the functions by which gradient rules and front ends record them."""
