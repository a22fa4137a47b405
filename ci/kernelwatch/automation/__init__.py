"""What the workflows do. docs/ci.md shows how the steps fit together."""
