"""A folder for each operation, with its kernels and the planners that choose and size them."""
