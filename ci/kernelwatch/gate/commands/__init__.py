"""Installs, builds and surveys the commands that run a project's own benchmarks."""
