op: subm_sparse_conv3d
tags: [edge]
tiling: {cores: 4}
shape: {points: 603, batch: 2, spatial: [24, 20, 12], kernel: [3, 3, 3], in_channels: 5, out_channels: 7}
cases:
  - name: sparse_kernel
    sweep: {kernel: [[1, 1, 1], [5, 5, 5]]}
  - name: sparse_with_key
    dtype: float16
    shape: {kernel: [3, 1, 5], with_key: true}
  - name: sparse_two_level_map
    shape: {spatial: [3571, 4251, 1062]}
  - name: sparse_idle_cores
    shape: {points: 29}
    tiling: {cores: 40}
  - name: sparse_full_grid
    shape: {points: 432, spatial: [6, 6, 6]}
    inputs: {feature: constant, weight: constant}
  - name: sparse_few_neighbours
    inputs: {indices: scattered}
  - name: sparse_small_ub
    shape: {in_channels: 33, out_channels: 40}
    tiling: {ub_bytes: 16384}
  - name: sparse_uneven_kernel
    shape: {kernel: [1, 1, 3]}
    known_failure: upstream builds the map with the first axis's padding on every axis
