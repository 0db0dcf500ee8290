"""Imaging pipelines of many stages, on 1920 x 1080 floats, beside Halide's autoschedulers."""

import numpy as np

from benchmarks.workloads.jobs.definitions import H, Job, W, job, rng

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016", "Li2018")
TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


def autoscheduled(define, shapes):
    """A peer for each autoscheduler. define(hl, input, x, y) gives a Func for each shape."""

    def peer(name):
        state = {}

        def call(img):
            if not state:
                state["run"] = _compiled(name, define, shapes)
            outs = tuple(np.empty(shape, np.float32) for shape in shapes)
            state["run"](img, *outs)
            return outs if len(outs) > 1 else outs[0]

        return call

    return {f"halide/{name}": peer(name) for name in AUTOSCHEDULERS}


def _compiled(name, define, shapes):
    import os
    from pathlib import Path

    import halide as hl

    (plugin,) = Path(hl.__file__).parent.glob(f"*/*autoschedule_{name.lower()}.*")
    hl.load_plugin(str(plugin))
    source = hl.ImageParam(hl.Float(32), 2)
    source.set_estimates([(0, W), (0, H)])
    results = define(hl, source, hl.Var("x"), hl.Var("y"))
    for result, (height, width) in zip(results, shapes, strict=True):
        result.set_estimates([(0, width), (0, height)])
    pipeline, cores = hl.Pipeline(results), {"parallelism": str(os.cpu_count())}
    pipeline.apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams(name, cores))
    return pipeline.compile_to_callable([source])


def picture():
    return rng().random((H, W), np.float32)


@job
def harris():
    def window(a):
        h, w = a.shape[0] - 2, a.shape[1] - 2
        return sum(a[i : i + h, j : j + w] for i in range(3) for j in range(3))

    def corners(img):
        dx, dy = img[:, 2:] - img[:, :-2], img[2:] - img[:-2]
        ix = (dx[:-2] + 2 * dx[1:-1] + dx[2:]) / 12
        iy = (dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]) / 12
        xx, yy, xy = window(ix * ix), window(iy * iy), window(ix * iy)
        return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2

    def pipeline(hl, img, x, y):
        def stage(value):
            func = hl.Func()
            func[x, y] = value
            return func

        def window(value):
            a = stage(value)
            return stage(sum(a[x + j, y + i] for i in range(3) for j in range(3)))[x, y]

        taps = tuple(enumerate((1, 2, 1)))
        ix = stage(sum(k * (img[x + 2, y + i] - img[x, y + i]) for i, k in taps) / 12)[x, y]
        iy = stage(sum(k * (img[x + i, y + 2] - img[x + i, y]) for i, k in taps) / 12)[x, y]
        xx, yy, xy = window(ix * ix), window(iy * iy), window(ix * iy)
        return [stage(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))]

    return Job(corners, (picture(),), autoscheduled(pipeline, [(H - 4, W - 4)]), 1e-5)


@job
def pyramid():
    def reduced(img):
        h, w = img.shape
        p = np.pad(img, 2, mode="edge")
        rows = sum(k * p[i : i + h : 2] for i, k in enumerate(TAPS))
        return sum(k * rows[:, i : i + w : 2] for i, k in enumerate(TAPS))

    def levels(img):
        found = [img]
        for _ in range(4):
            found.append(reduced(found[-1]))
        return tuple(found[1:])

    sizes = [(-(-H >> level), -(-W >> level)) for level in range(5)]

    def pipeline(hl, img, x, y):
        found = [img]
        for h, w in sizes[:-1]:
            p = hl.BoundaryConditions.repeat_edge(found[-1], [(0, w), (0, h)])
            rows, level = hl.Func(), hl.Func()
            rows[x, y] = sum(hl.f32(k) * p[x, 2 * y + i - 2] for i, k in enumerate(TAPS))
            level[x, y] = sum(hl.f32(k) * rows[2 * x + i - 2, y] for i, k in enumerate(TAPS))
            found.append(level)
        return found[1:]

    return Job(levels, (picture(),), autoscheduled(pipeline, sizes[1:]), 1e-5)
