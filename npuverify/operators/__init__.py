"""Operators, made from a subclass or a function, and one folder for each built-in kernel."""
