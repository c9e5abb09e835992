"""Suites in CI: launching, caching, baselines, and what a suite proves."""
