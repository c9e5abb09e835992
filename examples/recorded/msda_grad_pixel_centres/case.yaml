op: msda_grad
name: msda_grad_pixel_centres
dtype: float32
shape: {batch: 1, queries: 30, heads: 2, embed_dims: 8, points: 4, levels: [[8, 16], [7, 10], [3, 5]]}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  value: {file: in/value.bin}
  sampling_locations: {file: in/sampling_locations.bin}
  attention_weights: {file: in/attention_weights.bin}
  grad_output: {file: in/grad_output.bin}
