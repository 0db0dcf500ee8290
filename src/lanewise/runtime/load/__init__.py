"""Makes object code executable."""
