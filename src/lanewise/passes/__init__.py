"""Rewrites that serve every target."""
