op: scatter_add_grad
tags: [edge]
tiling: {cores: 4}
cases:
  - name: scatter_one_element
    shape: {grad_out: [1], index: [1], dim: 0}
  - name: scatter_swapped_axes
    shape: {grad_out: [100, 19], index: [203, 19], dim: 0}
  - name: scatter_lower_rank_index
    shape: {grad_out: [6, 5, 4], index: [6, 9], dim: -1}
  - name: scatter_index_in_chunks
    shape: {grad_out: [2, 50], index: [2, 24067], dim: 1}
  - name: scatter_wide_rows
    shape: {grad_out: [2, 5, 6501], index: [2, 19], dim: 1}
  - name: scatter_many_tasks
    shape: {grad_out: [3, 40, 3], index: [3, 11000], dim: 1}
  - name: scatter_nonfinite
    shape: {grad_out: [2, 48100], index: [2, 700], dim: 1}
    inputs: {grad_out: nonfinite}
  - name: scatter_no_head_fits
    shape: {grad_out: [1], index: [16321], dim: 0}
    known_failure: the upstream tiler puts zero heads in a task, and the kernel never ends
