"""What the workflows do. docs/reference/workflows.md shows how the steps fit together."""
