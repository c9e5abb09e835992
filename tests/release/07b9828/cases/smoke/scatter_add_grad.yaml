op: scatter_add_grad
tags: [smoke]
tiling: {cores: 8}
cases:
  - name: scatter_heads
    shape: {grad_out: [37, 100], index: [37, 99], dim: 1}
  - name: scatter_rows
    shape: {grad_out: [100, 17], index: [1003], dim: 0}
  - name: scatter_parts
    shape: {grad_out: [90001], index: [4203], dim: 0}
