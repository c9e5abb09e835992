op: causal_conv1d
tags: [edge]
tiling: {cores: 4}
shape: {batch: 1, dim: 7, seq_len: 301, width: 4}
cases:
  - name: conv1d_tail
    sweep: {seq_len: [1, 2047, 2048, 2049, 16321]}
  - name: conv1d_filter
    sweep: {width: [1, 64]}
  - name: conv1d_idle_cores
    shape: {dim: 41}
    tiling: {cores: 40}
  - name: conv1d_exp_overflow
    inputs: {x: {dist: normal, std: 40}}
  - name: conv1d_nonfinite
    inputs: {x: nonfinite}
  - name: conv1d_ramp
    inputs: {x: ramp, weight: constant}
  - name: conv1d_long_halo
    shape: {width: 65}
    known_failure: the upstream kernel assumes a halo of 64 samples
