op: row_softmax.py
sweep: {dtype: [float32, float16]}
cases:
  - name: softmax_tails
    shape: {rows: 75, cols: 777}
    tiling: {cores: 4}
  - name: softmax_long_rows
    shape: {rows: 3, cols: 8192}
  - name: softmax_large_logits  # overflows unless the maximum is taken off first
    shape: {rows: 16, cols: 64}
    inputs:
      x: {dist: normal, mean: 100, std: 5}
