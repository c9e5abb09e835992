"""Inputs, and how much of its bound a stand-in for a kernel uses."""

import numpy as np
from support import need

torch = need("torch")


def normal(*shape, mean=0.0, std=1.0, dtype=None, seed=0):
    values = np.random.default_rng([seed, *shape]).normal(mean, std, shape)
    return torch.from_numpy(values).to(dtype or torch.float32)


def uniform(*shape, low=0.0, high=1.0, dtype=None, seed=0):
    values = np.random.default_rng([seed, *shape]).uniform(low, high, shape)
    return torch.from_numpy(values).to(dtype or torch.float32)


def integers(*shape, high, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).integers(0, high, shape))


def shares(expected, actual):
    """Of each element's bound. Above 1 fails."""
    values = actual.detach().double().numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.abs(values - expected.value)
        return np.where(values == expected.value, 0, error / (0 if expected.bound is None else expected.bound))


def share(expected, actual):
    return float(shares(expected, actual).max())


def serial_cumsum(x):
    """One term at a time, in the dtype of x. torch would use float64."""
    return torch.from_numpy(np.cumsum(x.numpy(), -1))


def serial_sum(x):
    return serial_cumsum(x)[..., -1]


def serial_matmul(a, b):
    return serial_sum(a.unsqueeze(-2) * b.mT.unsqueeze(-3))


def keep_bits(x, bits):
    mantissa, exponent = torch.frexp(x)
    return torch.ldexp((mantissa * 2**bits).round() / 2**bits, exponent)


def truncated(x, dtype):
    nearest = x.to(dtype)
    return (nearest.view(torch.int16) - (nearest.float().abs() > x.abs()).short()).view(dtype)
