"""The files that `import` has written find their `adapters` under this name, so it must not change."""
