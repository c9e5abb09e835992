"""Two stages, which pass each row's statistics through the workspace."""

import numpy as np

import npuverify as nv

EPSILON = 1e-5
FLOAT_BYTES = 4  # the kernel works in float32, whatever the dtype


class LayerNorm(nv.Operator):
    """y = (x - mean) / sqrt(variance + 1e-5) * gamma + beta, over each row."""

    name = "layer_norm"
    dtypes = ("float32", "float16")
    tile_sizes = ("tileCols",)

    rows = nv.Int(20)
    cols = nv.Int(1100)

    def inputs(self) -> dict[str, nv.Tensor]:
        return {
            "x": nv.Tensor(row=self.rows, col=self.cols, fill=nv.Normal(mean=1)),
            "gamma": nv.Tensor(col=self.cols, fill=nv.Uniform(0.5, 1.5)),
            "beta": nv.Tensor(col=self.cols),
        }

    def outputs(self) -> dict[str, nv.Tensor]:
        return {"y": nv.Tensor(row=self.rows, col=self.cols)}

    def reference(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
        mean = x.mean(axis=1, keepdims=True)
        variance = x.var(axis=1, keepdims=True)
        return (x - mean) / np.sqrt(variance + EPSILON) * gamma + beta

    def plan(self, device: nv.Device) -> nv.Plan:
        cores = min(device.cores, self.rows)
        cols = device.tile("tileCols", min(self.cols, 512))
        return nv.Plan(
            stages=[
                # The stages split the rows differently, so a core reads statistics that another one wrote.
                nv.Stage("statistics", nv.ceiling(self.rows, cores), barrier=True),
                nv.Stage("normalize", nv.round_robin(self.rows, cores), nv.tiles(self.cols, cols), [nv.Write("y")]),
            ],
            struct=nv.Struct(nv.fields("uint32", rows=self.rows, cols=self.cols, tileCols=cols)),
            buffers=[
                nv.Buffer("row", FLOAT_BYTES * self.cols, phase="statistics"),
                nv.Buffer("tile", FLOAT_BYTES * cols, copies=2, phase="normalize"),
            ],
            regions=[nv.Region(name, "float32", FLOAT_BYTES * self.rows) for name in ("mean", "rstd")],
        )

    def step(self, core: nv.Core, tile: nv.Tile) -> None:
        rows = tile.box[0]
        if tile.stage == "statistics":
            x = core.put("row", core.gm("x")[rows].astype(np.float32))
            core.gm("mean")[rows] = x.mean(axis=1)
            core.gm("rstd")[rows] = 1 / np.sqrt(x.var(axis=1) + np.float32(EPSILON))
        else:
            cols = tile.box[1]
            x = core.put("tile", core.gm("x")[rows, cols].astype(np.float32))
            normal = (x - core.gm("mean")[rows]) * core.gm("rstd")[rows]
            core.gm("y")[rows, cols] = normal * core.gm("gamma")[cols] + core.gm("beta")[cols]
