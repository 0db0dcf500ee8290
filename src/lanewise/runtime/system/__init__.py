"""All that Lanewise asks of the operating system. `interface.py` lists it.

Of Lanewise this package imports only `base`, so that `targets` may use it too.
"""
