# Each case has the name of its function.
dtype: float16
cases:
  - name: prefill
    op: references.py:prefill
    inputs:
      q: {shape: [8, 4096, 128]}
      k: {shape: [8, 4096, 128]}
      v: {shape: [8, 4096, 128]}
  - name: recurrence
    op: references.py:recurrence
    inputs:
      q: {shape: [1024, 8, 64]}
      k: {shape: [1024, 8, 64]}
      v: {shape: [1024, 8, 64]}
      gate: {shape: [1024, 8]}
