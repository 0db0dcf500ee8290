"""Reading and writing along one axis, at an array of indices."""
