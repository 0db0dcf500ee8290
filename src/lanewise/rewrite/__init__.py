"""Patterns, named rules, and the driver that applies them."""
