op: scatter_add_grad
name: scatter_add_grad
dtype: float32
shape: {grad_out: [37, 100], index: [37, 99], dim: 1}
tiling: {cores: 8, ub_bytes: 196608}
inputs:
  grad_out: {file: in/grad_out.bin}
  index: {file: in/index.bin}
