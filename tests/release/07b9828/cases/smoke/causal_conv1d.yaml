op: causal_conv1d
tags: [smoke]
cases:
  - name: conv1d_one_tile
    shape: {batch: 2, dim: 40, seq_len: 256, width: 4}
  - name: conv1d_three_tiles
    shape: {batch: 2, dim: 8, seq_len: 4101, width: 4}
    tiling: {cores: 8}
