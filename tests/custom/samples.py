"""Operators for these tests to share."""

from pathlib import Path

import numpy as np

import npuverify as nv

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "operators"
EXAMPLES = {
    "matmul": FOLDER / "matmul" / "matmul.py",
    "row_softmax": FOLDER / "row_softmax" / "npuverify_row_softmax" / "__init__.py",
    "layer_norm": FOLDER / "layer_norm" / "layer_norm.py",
}


def golden_of(formula, dtype="float32", out=None, **arrays):
    """The golden of a one-output operator that has only step 1, on these inputs, for a kernel in float32."""
    arrays = {name: x.astype(dtype) if x.dtype == np.float64 else x for name, x in arrays.items()}
    with np.errstate(all="ignore"):
        shape = np.shape(formula(**{n: x.astype(float) if x.dtype.kind == "f" else x for n, x in arrays.items()}))

    def tensor(dtype, shape):
        return nv.Tensor(dtype, **{f"axis{axis}": extent for axis, extent in enumerate(shape)})

    class Formula(nv.Operator):
        name = "formula"
        dtypes = (dtype,)

        def inputs(self):
            return {name: tensor(x.dtype.name, x.shape) for name, x in arrays.items()}

        def outputs(self):
            return {"y": tensor(out, shape)}

        def reference(self, **inputs):
            return formula(**inputs)

    return nv.generate({"op": Formula, "shape": {}, "precision": {"compute": "float32"}}, inputs=arrays)
