"""From the wrong elements of a tensor to their cause, the core at fault, and what to try next.

`analysis.py` is the place to start. Nothing here knows an operator.
"""
