op: msda
tags: [production]
cases:
  - name: msda_four_levels
    shape: {batch: 6, queries: 9680, heads: 8, embed_dims: 32, points: 4, levels: [[60, 40], [60, 40], [60, 40], [60, 40]]}
  - name: msda_large_pyramid
    shape: {batch: 1, queries: 9680, heads: 8, embed_dims: 32, points: 8, levels: [[116, 200], [58, 100], [29, 50], [15, 25]]}
  - name: msda_unaligned_channels
    shape: {batch: 1, queries: 1450, heads: 7, embed_dims: 147, points: 21, levels: [[60, 40], [60, 40], [60, 40]]}
