op: reflection_pad3d_grad
tags: [smoke]
name: pad_small
tiling: {cores: 4}
shape: {input: [2, 5, 4, 13, 21], padding: [2, 1, 3, 1, 1, 2]}
sweep: {dtype: [float32, float16, bfloat16]}
