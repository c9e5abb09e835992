"""The name under which the files that `import` has written find their `adapters`. It must not change."""
