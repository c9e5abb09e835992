op: subm_sparse_conv3d
tags: [smoke]
name: sparse_small
tiling: {cores: 4}
shape: {points: 1171, batch: 2, spatial: [24, 20, 12], kernel: [3, 3, 3], in_channels: 16, out_channels: 32}
sweep: {dtype: [float32, float16]}
