"""Bounds, pass rules and diagnosis. Returns data, prints nothing."""
