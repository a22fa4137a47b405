"""The suite protocol for a command. It runs in kernelwatch's own Python, and starts the command as a child."""
