op: my_op.py  # relative to this file. Loading these cases runs it
seed: 1
cases:
  - name: tails  # several tiles on each core, an uneven split, and a short last tile
    shape: {rows: 19, cols: 2501}
    tiling: {cores: 8}
    sweep: {dtype: [float32, float16]}
  - name: whole_tiles
    shape: {rows: 48, cols: 256}
    tiling: {tile_cols: 128}
  - name: one_short_row
    shape: {rows: 1, cols: 7}
    inputs:
      x: {dist: uniform, low: -100, high: 100}
