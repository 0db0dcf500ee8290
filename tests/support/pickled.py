"""The functions that the stored pickles name. Their names must not change."""

import lanewise as lw


@lw.jit
def decorated(x):
    return lw.relu(x) * 2


def plain(x):
    return x * x + 1
