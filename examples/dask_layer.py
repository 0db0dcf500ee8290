"""Runs a fused layer over a chunked array, on the workers of a Dask cluster.

python examples/dask_layer.py [SCHEDULER_ADDRESS]

Without an address it starts two workers on this machine.
"""

import sys

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import lanewise as lw


@lw.jit
def layer(x, weights, bias):
    return lw.relu(x @ weights + bias)


def apply_layer(client, x, weights, bias):
    """`layer` on each block of the rows of `x`, which is a Dask array."""
    # Each worker receives the constant once, and packs it once for its own CPU.
    shared_weights = client.scatter(lw.constant(weights), broadcast=True)
    rows = x.rechunk({1: -1})
    chunks = (rows.chunks[0], (weights.shape[1],))
    meta = np.empty((0, 0), x.dtype)
    return da.map_blocks(layer, rows, shared_weights, bias, chunks=chunks, meta=meta)


def local_cluster():
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def main(client):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 256), np.float32)
    weights = rng.standard_normal((256, 128), np.float32)
    bias = rng.standard_normal(128, np.float32)

    y = apply_layer(client, da.from_array(x, chunks=(512, -1)), weights, bias).compute()

    error = np.abs(y - np.maximum(x.astype(np.float64) @ weights + bias, 0)).max()
    print(f"shape {y.shape}, largest difference from NumPy {error:.1e}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with Client(sys.argv[1]) as client:
            main(client)
    else:
        with local_cluster() as cluster, Client(cluster) as client:
            main(client)
