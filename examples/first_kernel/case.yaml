op: golden.py:rms_norm
name: rms_norm
dtype: float32  # or float16, bfloat16, ...
shape: {rows: 75, cols: 501}
inputs: {x: [rows, cols], gamma: [cols]}
attrs: {eps: 1e-6}
split: {axis: 0, cores: 8, tile: 4}  # optional: how your kernel shares out the rows
