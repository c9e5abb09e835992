op: reflection_pad3d_grad
tags: [edge]
tiling: {cores: 2}
shape: {padding: [2, 3, 1, 2, 1, 0]}
cases:
  - name: pad_flat_wide
    shape: {input: [1, 3, 2, 17, 370]}
    sweep: {dtype: [float32, float16, bfloat16]}
  - name: pad_flat_tall
    shape: {input: [1, 3, 2, 400, 15]}
    sweep: {dtype: [float32, float16]}
  - name: pad_mid
    shape: {input: [1, 3, 2, 90, 172]}
  - name: pad_big
    shape: {input: [1, 3, 2, 50, 761]}
    sweep: {dtype: [float32, float16, bfloat16]}
  - name: pad_no_depth
    shape: {input: [1, 1, 5, 9, 9], padding: [7, 7, 7, 7, 0, 0]}
  - name: pad_27_terms
    shape: {input: [1, 2, 3, 3, 3], padding: [2, 2, 2, 2, 2, 2]}
    inputs: {grad_output: constant}
  - name: pad_width_32
    shape: {input: [1, 1, 1, 601, 32], padding: [0, 0, 0, 0, 0, 0]}
    known_failure: the upstream tiler and kernel disagree on whether a width of 32 is tall
  - name: pad_no_batch
    shape: {input: [5, 4, 13, 21]}
    sweep: {dtype: [float32, bfloat16]}
