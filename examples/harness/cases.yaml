# The harness takes `dim` as the last axis of index. For any other, the host would transpose first.
op: scatter_add_grad
dtype: float32
cases:
  - name: rows
    shape: {grad_out: [100, 17], index: [1003], dim: 0}
  - name: heads
    shape: {grad_out: [50, 64], index: [50, 33], dim: 1}
  - name: long_head
    shape: {grad_out: [2, 60000], index: [2, 2500], dim: 1}
