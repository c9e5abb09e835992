"""Two loop levels over the output, and a reduction inside each tile."""

import numpy as np

import npuverify as nv

FLOAT_BYTES = 4  # the kernel works in float32, whatever the dtype


class Matmul(nv.Operator):
    """c = a @ b, accumulated in float32."""

    name = "matmul"
    dtypes = ("float32", "float16")
    tile_sizes = ("baseM", "baseN", "baseK")

    m = nv.Int(100)
    k = nv.Int(300, "the length of each sum")
    n = nv.Int(150)

    def inputs(self) -> dict[str, nv.Tensor]:
        return {"a": nv.Tensor(m=self.m, k=self.k), "b": nv.Tensor(k=self.k, n=self.n)}

    def outputs(self) -> dict[str, nv.Tensor]:
        return {"c": nv.Tensor(m=self.m, n=self.n)}

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def plan(self, device: nv.Device) -> nv.Plan:
        base_m = device.tile("baseM", 32)
        base_n = device.tile("baseN", 64)
        base_k = device.tile("baseK", 128)
        cores = min(device.cores, nv.ceil_div(self.m, base_m))
        split = nv.round_robin(self.m, cores, tile=base_m)
        return nv.Plan(
            stages=[nv.Stage("multiply", split, nv.tiles(self.n, base_n), [nv.Write("c")])],
            struct=nv.Struct(
                nv.fields("uint32", M=self.m, N=self.n, K=self.k, baseM=base_m, baseN=base_n, baseK=base_k)
            ),
            buffers=[
                nv.Buffer("a", FLOAT_BYTES * base_m * base_k, copies=2),
                nv.Buffer("b", FLOAT_BYTES * base_k * base_n, copies=2),
                nv.Buffer("c", FLOAT_BYTES * base_m * base_n),
            ],
            branches=["k tail" if self.k % base_k else "whole k"],  # the stage does not show `cover` this loop
        )

    def step(self, core: nv.Core, tile: nv.Tile) -> None:
        rows, cols = tile.box
        base_k = int(core.plan.struct.values()["baseK"])
        total = core.ub("c", rows.stop - rows.start, cols.stop - cols.start)
        total[:] = 0
        for turn, start in enumerate(range(0, self.k, base_k)):
            inner = slice(start, min(start + base_k, self.k))
            a = core.put("a", core.gm("a")[rows, inner].astype(np.float32), turn)
            b = core.put("b", core.gm("b")[inner, cols].astype(np.float32), turn)
            total += a @ b
        core.gm("c")[rows, cols] = total
