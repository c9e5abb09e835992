"""Renderings of a verdict or a plan. Nothing here judges."""
