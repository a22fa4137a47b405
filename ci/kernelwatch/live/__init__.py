"""Runs inside a project's own script, and takes the place of its timers."""
