op: causal_conv1d
name: causal_conv1d
dtype: float32
shape: {batch: 3, dim: 7, seq_len: 101, width: 4}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  x: {file: in/x.bin}
  weight: {file: in/weight.bin}
  bias: {file: in/bias.bin}
