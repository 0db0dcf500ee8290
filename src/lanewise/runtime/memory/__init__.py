"""Views of buffers, and other libraries' arrays."""
