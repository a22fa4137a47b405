"""Finds the benchmarks that a repository has. It reads files, and runs none."""
