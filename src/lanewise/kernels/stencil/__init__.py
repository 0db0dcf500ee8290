"""The kernel that runs a stencil tile by tile."""
