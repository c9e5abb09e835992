op: msda_grad
tags: [smoke]
tiling: {cores: 4}
shape: {batch: 2, queries: 75, points: 4}
cases:
  - name: msda_grad_fast
    shape: {heads: 4, embed_dims: 13, levels: [[7, 9], [4, 5]]}
  - name: msda_grad_general
    shape: {heads: 8, embed_dims: 16, levels: [[8, 10], [5, 6], [4, 5], [3, 4]]}
