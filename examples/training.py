"""Trains a small convolutional network to tell rings, discs and crosses apart, with Adam.

python examples/training.py
"""

import time

import numpy as np

import lanewise as lw

SIDE, BATCH, STEPS = 16, 64, 300


def pictures(rng, count):
    """Noisy shapes of any size at any place, `[count, SIDE, SIDE, 1]`, and their classes."""
    labels = rng.integers(0, 3, count)
    across = np.arange(SIDE) - rng.uniform(5, SIDE - 6, (count, 1, 1))
    down = np.arange(SIDE)[:, None] - rng.uniform(5, SIDE - 6, (count, 1, 1))
    beyond = np.hypot(across, down) - rng.uniform(3, 5, (count, 1, 1))
    cross = (beyond < 0) & (np.minimum(abs(across), abs(down)) < 0.8)
    shapes = np.choose(labels[:, None, None], [abs(beyond + 0.5) < 0.7, beyond < 0, cross])
    return (shapes + rng.normal(0, 0.3, shapes.shape))[..., None].astype(np.float32), labels


def new_model(rng):
    def weights(*shape):
        return rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape).astype(np.float32)

    return {
        "first": weights(3, 3, 1, 16),
        "second": weights(3, 3, 16, 32),
        "gain": np.ones(32, np.float32),
        "head": weights(32, 3),
        "bias": np.zeros(3, np.float32),
    }


@lw.jit
def logits(model, x):
    x = lw.max_pool(lw.relu(lw.conv(x, model["first"], padding="same")), 2)
    x = lw.relu(lw.group_norm(lw.conv(x, model["second"], padding="same"), 4, model["gain"]))
    return x.max((1, 2)) @ model["head"] + model["bias"]


def loss(model, x, labels):
    return -np.take_along_axis(lw.log_softmax(logits(model, x)), labels[:, None], 1).mean()


@lw.jit
def step(model, means, squares, x, labels, rate):
    """One native call: forwards, backwards, and the update of all three dicts in place."""
    value, gradients = lw.value_and_grad(loss)(model, x, labels)
    for name, gradient in gradients.items():
        means[name] += 0.1 * (gradient - means[name])
        squares[name] += 0.01 * (gradient * gradient - squares[name])
        model[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return value


def main():
    rng = np.random.default_rng(0)
    model = new_model(rng)
    means, squares = ({name: np.zeros_like(w) for name, w in model.items()} for _ in range(2))
    x, labels = pictures(rng, 4096)
    for number in range(1, STEPS + 1):
        batch, start = rng.integers(0, len(x), BATCH), time.perf_counter()
        rate = 0.01 * (1 - 0.99**number) ** 0.5 / (1 - 0.9**number)
        value = step(model, means, squares, x[batch], labels[batch], rate)
        if number % 50 == 0:
            print(f"step {number}: loss {value:.3f}, {(time.perf_counter() - start) * 1e3:.2f} ms")
    x, labels = pictures(rng, 1000)
    print(f"right on {(logits(model, x).argmax(1) == labels).mean():.1%} of new pictures")


if __name__ == "__main__":
    main()
