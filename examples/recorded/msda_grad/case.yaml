op: msda_grad
name: msda_grad
dtype: float32
shape: {batch: 1, queries: 39, heads: 8, embed_dims: 16, points: 4, levels: [[6, 8], [3, 4], [2, 2], [1, 1]]}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  value: {file: in/value.bin}
  sampling_locations: {file: in/sampling_locations.bin}
  attention_weights: {file: in/attention_weights.bin}
  grad_output: {file: in/grad_output.bin}
