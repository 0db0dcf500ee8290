"""Weighted sums of elements at listed positions: resizing, and sampling between pixels."""
