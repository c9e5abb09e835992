"""An operator in a package. Its entry point lets a case say `op: row_softmax`, with no path."""

import numpy as np

import npuverify as nv

FLOAT_BYTES = 4  # the kernel works in float32, whatever the dtype
BLOCK_BYTES = 32
ROW_BUFFERS = 4  # x and y, two copies of each


class RowSoftmax(nv.Operator):
    """The softmax of each row, computed in float32."""

    name = "row_softmax"
    dtypes = ("float32", "float16")
    tile_sizes = ("tileRows",)

    rows = nv.Int(100)
    cols = nv.Int(777)

    def inputs(self) -> dict[str, nv.Tensor]:
        return {"x": nv.Tensor(row=self.rows, col=self.cols, fill=nv.Normal(std=2))}

    def outputs(self) -> dict[str, nv.Tensor]:
        return {"y": nv.Tensor(row=self.rows, col=self.cols)}

    def reference(self, x: np.ndarray) -> np.ndarray:
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def plan(self, device: nv.Device) -> nv.Plan:
        row_bytes = nv.align(FLOAT_BYTES * self.cols, BLOCK_BYTES)
        # A row too long for the buffers gives a tile of 0 rows, which is reported as a hazard.
        rows = device.tile("tileRows", min(8, device.ub_bytes // (ROW_BUFFERS * row_bytes)))
        split = nv.even(self.rows, min(device.cores, self.rows), tile=rows)
        return nv.Plan(
            stages=[nv.Stage("softmax", split, writes=[nv.Write("y")])],
            struct=nv.Struct(nv.fields("uint32", rows=self.rows, cols=self.cols, tileRows=rows)),
            buffers=[nv.Buffer(name, rows * row_bytes, copies=2) for name in ("x", "y")],
        )

    def step(self, core: nv.Core, tile: nv.Tile) -> None:
        x = core.put("x", core.gm("x")[tile.box].astype(np.float32))
        weights = core.put("y", np.exp(x - x.max(axis=1, keepdims=True)))
        core.gm("y")[tile.box] = weights * (1 / weights.sum(axis=1, keepdims=True))
