"""Goes first on the import path of every process that a gate measures."""
