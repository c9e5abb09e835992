"""The Operator interface, and one folder per built-in kernel."""
