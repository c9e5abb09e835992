op: layer_norm.py
sweep: {dtype: [float32, float16]}
cases:
  - name: layer_norm_tails
    shape: {rows: 11, cols: 1101}
    tiling: {cores: 4}
  - name: layer_norm_large_mean  # where E[x^2] - E[x]^2 loses the variance
    shape: {rows: 4, cols: 256}
    inputs:
      x: {dist: normal, mean: 100}
