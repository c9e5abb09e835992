op: matmul.py
sweep: {dtype: [float32, float16]}
cases:
  - name: matmul_tails
    shape: {m: 101, k: 300, n: 151}
    tiling: {cores: 3}
  - name: matmul_whole_tiles
    shape: {m: 64, k: 256, n: 128}
  - name: matmul_same_sign
    shape: {m: 5, k: 2049, n: 9}
    inputs: {a: uniform, b: uniform}
