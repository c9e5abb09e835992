op: references.py:prefill
name: prefill
dtype: float16
inputs:
  q: {shape: [32, 4096, 128]}
  k: {shape: [32, 4096, 128]}
  v: {shape: [32, 4096, 128]}
