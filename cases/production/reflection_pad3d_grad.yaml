op: reflection_pad3d_grad
tags: [production]
shape: {padding: [1, 1, 1, 1, 1, 1]}
cases:
  - name: pad_128_squares
    shape: {input: [2, 64, 16, 128, 128]}
  - name: pad_long_lines
    dtype: float16
    shape: {input: [1, 64, 16, 20, 1218]}
