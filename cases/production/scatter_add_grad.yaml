op: scatter_add_grad
tags: [production]
cases:
  - name: scatter_million_lines
    shape: {grad_out: [100, 16], index: [1136731], dim: 0}
  - name: scatter_long_rows
    shape: {grad_out: [100, 500, 128], index: [200], dim: 0}
