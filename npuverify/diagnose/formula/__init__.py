"""Causes in the formula: alterations of the reference's recorded steps, and the search for one that gives the dump."""
