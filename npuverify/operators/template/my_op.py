"""A working operator to change into your own. Each step is useful without the next, so delete what you do not need.

`npuverify conform` checks this file, and `npuverify gate` runs the cases beside it.
"""

import numpy as np

import npuverify as nv


class MyOp(nv.Operator):
    """y = x * scale + bias, with one scale and one bias for each column."""

    name = "my_op"
    dtypes = ("float32", "float16")  # the first is the default
    tile_sizes = ("tile_cols",)  # what a case's `tiling` may set, besides cores and ub_bytes

    # Step 1: shape keys, tensors and the mathematics. This gives gen, compare and gate --run.

    rows = nv.Int(100)  # a key of a case's `shape`, with an example value
    cols = nv.Int(2500)

    def inputs(self) -> dict[str, nv.Tensor]:
        # In the kernel's argument order. Axes are named, in C order; values are normal unless `fill` says otherwise.
        return {
            "x": nv.Tensor(row=self.rows, col=self.cols),
            "scale": nv.Tensor(col=self.cols, fill=nv.Uniform(0.5, 2)),
            "bias": nv.Tensor(col=self.cols),
        }

    def outputs(self) -> dict[str, nv.Tensor]:
        return {"y": nv.Tensor(row=self.rows, col=self.cols)}

    def reference(self, x: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
        # For a bare array npuverify works out the bound. nv.Expected(value, bound) declares one.
        return x * scale + bias

    # Step 2: what the host tiler decides. This adds plan, tiling.bin, hazards, blame and cover.

    def plan(self, device: nv.Device) -> nv.Plan:
        tile_cols = device.tile("tile_cols", min(self.cols, 1024))
        split = nv.even(self.rows, min(device.cores, self.rows))  # or nv.ceiling, or nv.round_robin
        return nv.Plan(
            # Each core takes its rows one by one, and each row in tiles, the last of which may be shorter.
            stages=[nv.Stage("scale", split, nv.tiles(self.cols, tile_cols), [nv.Write("y")])],
            struct=nv.Struct(nv.fields("uint32", rows=self.rows, cols=self.cols, tileCols=tile_cols)),
            buffers=[nv.Buffer(name, 4 * tile_cols, copies=2) for name in ("x", "scale", "bias", "y")],
        )

    # Step 3: one tile, in the kernel's precision. This adds emulate, faults, audit and workspace goldens.

    def step(self, core: nv.Core, tile: nv.Tile) -> None:
        rows, cols = tile.box  # one slice for each loop level
        # core.gm is global memory and core.put copies into a UB buffer. Both check their bounds.
        x = core.put("x", core.gm("x")[rows, cols].astype(np.float32))
        scale = core.put("scale", core.gm("scale")[cols].astype(np.float32))
        bias = core.put("bias", core.gm("bias")[cols].astype(np.float32))
        core.gm("y")[rows, cols] = core.put("y", x * scale + bias)  # a store rounds to the tensor's dtype
