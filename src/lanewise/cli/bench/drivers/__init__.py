"""One module for each of benchdnn's drivers, which defines `DRIVER`. See `form`."""
