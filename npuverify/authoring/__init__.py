"""For those who write an operator: a starter to copy, and the checks that it should pass."""
