"""`kernelwatch init`: sets up another repository."""
