"""Runs inside a project's own script, and takes the place of its timers. Needs only Python 3.8, or 3.10 on a GPU."""
