"""Gradients by central differences, in f64."""

import numpy as np


def central_differences(function, inputs, dy, step=1e-6):
    """For each input, the gradient of `(function(*inputs) * dy).sum()`."""
    inputs, found = [np.array(x, np.float64) for x in inputs], []
    for x in inputs:
        found.append(np.empty_like(x))
        for index in np.ndindex(x.shape):
            value, sides = x[index], []
            for x[index] in (value + step, value - step):
                sides.append((function(*inputs) * dy).sum())
            x[index], found[-1][index] = value, (sides[0] - sides[1]) / (2 * step)
    return found
