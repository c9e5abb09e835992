op: msda
name: msda
dtype: float32
shape: {batch: 2, queries: 75, heads: 4, embed_dims: 16, points: 4, levels: [[7, 9], [4, 5]]}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  value: {file: in/value.bin}
  sampling_locations: {file: in/sampling_locations.bin}
  attention_weights: {file: in/attention_weights.bin}
