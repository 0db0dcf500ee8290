"""Rewrites of what is spelled out into one operation. They may change the last bits and NaNs."""
