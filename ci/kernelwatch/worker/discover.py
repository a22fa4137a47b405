"""`python -m kernelwatch.worker.discover SUITE FILE`, which the asv plugin runs in place of asv's own discovery."""

import sys

from kernelwatch.worker.runner_internals import discover

if __name__ == "__main__":
    discover(*sys.argv[1:])
