"""What other benchmark harnesses write, and the names that their benchmarks get. Imports nothing heavy."""
