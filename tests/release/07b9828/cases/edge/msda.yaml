op: msda
tags: [edge]
tiling: {cores: 4}
shape: {batch: 2, queries: 37, heads: 2, embed_dims: 8, points: 4, levels: [[8, 16], [7, 10], [1, 1]]}
cases:
  - name: msda_keys
    sweep: {heads: [2, 7], embed_dims: [8, 37]}
  - name: msda_steps_per_head
    shape: {embed_dims: 256}
  - name: msda_idle_cores
    shape: {batch: 1, queries: 3}
    tiling: {cores: 48}
  - name: msda_pixel_centres
    inputs: {sampling_locations: pixel_centres}
  - name: msda_nonfinite
    inputs: {sampling_locations: {dist: nonfinite, share: 0.1}}
  - name: msda_spare_level
    shape: {heads: 1, real_levels: 4}
  - name: msda_spare_level_two_heads
    shape: {real_levels: 4}
    known_failure: the upstream kernel does not skip unused levels between heads
  - name: msda_float16
    dtype: float16
    sweep: {heads: [2, 7], embed_dims: [8, 37]}
