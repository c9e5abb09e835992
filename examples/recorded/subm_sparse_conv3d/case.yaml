op: subm_sparse_conv3d
name: subm_sparse_conv3d
dtype: float32
shape: {points: 1171, batch: 2, spatial: [40, 33, 17], kernel: [3, 3, 3], in_channels: 5, out_channels: 7, with_key: false}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  feature: {file: in/feature.bin}
  weight: {file: in/weight.bin}
  indices: {file: in/indices.bin}
