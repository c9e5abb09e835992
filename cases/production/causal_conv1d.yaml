op: causal_conv1d
tags: [production]
name: conv1d_prefill
shape: {batch: 1, dim: 10240, width: 4}
sweep: {seq_len: [1024, 4096]}
