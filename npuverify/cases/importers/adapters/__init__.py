"""Adapters call the code of another tool as a reference. The Python files that `import` writes use them by name."""
