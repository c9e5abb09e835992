"""Detectors look for what has happened to memory, and need no reference. `causes.py` lists them in order."""
