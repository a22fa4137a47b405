"""`kernelwatch init`: sets up a repository to use kernelwatch."""
