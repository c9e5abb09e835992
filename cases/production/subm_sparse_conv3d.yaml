op: subm_sparse_conv3d
tags: [production]
shape: {batch: 1, kernel: [3, 3, 3]}
cases:
  - name: sparse_bevfusion
    dtype: float16
    shape: {points: 370000, spatial: [1440, 1440, 41], in_channels: 16, out_channels: 32}
  - name: sparse_huge_grid
    shape: {points: 23787, spatial: [3571, 4251, 1062], kernel: [5, 5, 5], in_channels: 4, out_channels: 32}
  - name: sparse_1024_channels
    shape: {points: 5000, spatial: [128, 128, 128], in_channels: 1024, out_channels: 1024}
