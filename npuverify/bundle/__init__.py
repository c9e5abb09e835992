"""Goldens: building them from a case, writing them, reading them, and emulating a launch on them."""
