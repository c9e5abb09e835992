"""What a per-operator script does today: NumPy random inputs, a float64 PyTorch reference, tofile.

Usage: baseline_gen.py OP SHAPE_AS_JSON FOLDER. It writes no bound, workspace, checksum or HDF5 file.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

Tensors = dict[str, np.ndarray]
rng = np.random.default_rng(0)


def normal(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return rng.standard_normal(shape, np.float32).astype(dtype, copy=False)


def wide(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).double()


def narrow(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


def causal_conv1d(batch: int, dim: int, seq_len: int, width: int) -> Tensors:
    x, weight, bias = normal(batch, dim, seq_len), normal(dim, width), normal(dim, dtype=np.float16)
    z = F.conv1d(wide(x), wide(weight)[:, None], wide(bias), padding=width - 1, groups=dim)[..., :seq_len]
    return {"x": x, "weight": weight, "bias": bias, "out": narrow(F.silu(z))}


def scatter_add_grad(grad_out: list[int], index: list[int], dim: int) -> Tensors:
    upstream, picks = normal(*grad_out), rng.integers(0, grad_out[dim], index, np.int32)
    grad_in = wide(upstream).index_select(dim, torch.from_numpy(picks))
    return {"grad_out": upstream, "index": picks, "grad_in": narrow(grad_in)}


def reflection_pad3d_grad(input: list[int], padding: list[int]) -> Tensors:
    source = torch.zeros(input, dtype=torch.float64, requires_grad=True)
    padded = F.pad(source, padding, mode="reflect")
    grad_output = normal(*padded.shape)
    padded.backward(wide(grad_output))
    return {"grad_output": grad_output, "grad_input": narrow(source.grad)}


def msda(backward: bool = False, **shape) -> Tensors:
    batch, queries, heads, channels, levels = (
        shape[key] for key in ("batch", "queries", "heads", "embed_dims", "levels")
    )
    samples = (batch, queries, heads, len(levels), shape["points"])
    inputs = {
        "value": normal(batch, sum(h * w for h, w in levels), heads, channels),
        "sampling_locations": rng.random((*samples, 2), np.float32) * 1.2 - 0.1,
        "attention_weights": normal(*samples),
    }
    value, locations, weights = leaves = [wide(array).requires_grad_(backward) for array in inputs.values()]
    output = 0
    for level, (image, (h, w)) in enumerate(zip(value.split([h * w for h, w in levels], dim=1), levels)):
        grid = (2 * locations[:, :, :, level] - 1).transpose(1, 2).flatten(0, 1)
        sampled = F.grid_sample(image.permute(0, 2, 3, 1).reshape(-1, channels, h, w), grid, align_corners=False)
        output = output + (sampled * weights[:, :, :, level].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    output = output.reshape(batch, heads * channels, queries).transpose(1, 2)
    if not backward:
        return inputs | {"output": narrow(output)}
    output.backward(wide(grad_output := normal(*output.shape)))
    return (
        inputs
        | {"grad_output": grad_output}
        | {f"grad_{name}": narrow(leaf.grad) for name, leaf in zip(inputs, leaves)}
    )


def msda_grad(**shape) -> Tensors:
    return msda(backward=True, **shape)


def subm_sparse_conv3d(
    points: int, spatial: list[int], kernel: list[int], in_channels: int, out_channels: int, **_
) -> Tensors:
    """One batch entry, in float16. Points fill a third of random 6x6x6 bricks, as npuverify's do."""
    layout = [extent // 6 for extent in spatial]
    bricks = np.array(np.unravel_index(rng.choice(np.prod(layout), points // 72 + 1, replace=False), layout))
    pool = (6 * bricks[:, :, None] + np.indices((6, 6, 6)).reshape(3, 1, -1)).reshape(3, -1)
    coordinates = pool[:, rng.choice(pool.shape[1], points, replace=False)]
    feature, weight = (
        normal(points, in_channels, dtype=np.float16),
        normal(*kernel, in_channels, out_channels, dtype=np.float16),
    )

    padded = [extent + size for extent, size in zip(spatial, kernel)]
    corners = torch.from_numpy(np.ravel_multi_index(tuple(coordinates), padded))
    cells, rows = torch.sort(corners + int(np.ravel_multi_index([size // 2 for size in kernel], padded)))
    features, out, table = wide(feature), torch.zeros(points, out_channels, dtype=torch.float64), []
    for tap in np.ndindex(*kernel):
        wanted = corners + int(np.ravel_multi_index(tap, padded))
        at = torch.searchsorted(cells, wanted).clamp(max=points - 1)
        hit = cells[at] == wanted
        table.append(torch.where(hit, rows[at], -1).int())
        out[hit] += features[rows[at[hit]]] @ wide(weight[tap])
    indices = np.vstack([np.zeros(points), coordinates]).T.astype(np.int32, order="C")
    results = {"feature_out": out.half().numpy(), "out_indices_offset": torch.stack(table).numpy()}
    return {"feature": feature, "weight": weight, "indices": indices} | results


if __name__ == "__main__":
    op, shape, folder = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3])
    folder.mkdir(parents=True)
    for name, tensor in globals()[op](**shape).items():
        tensor.tofile(folder / f"{name}.bin")
