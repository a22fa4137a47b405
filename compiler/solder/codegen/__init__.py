"""Prints a scheduled program, whose fusion, loop order and block sizes are already decided."""
