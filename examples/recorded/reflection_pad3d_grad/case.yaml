op: reflection_pad3d_grad
name: reflection_pad3d_grad
dtype: float16
shape: {input: [2, 3, 5, 13, 21], padding: [1, 2, 2, 1, 2, 3]}
tiling: {cores: 4, ub_bytes: 196608}
inputs:
  grad_output: {file: in/grad_output.bin}
