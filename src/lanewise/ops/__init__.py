"""The traced value, and the operations and rewrites that every front end shares."""
