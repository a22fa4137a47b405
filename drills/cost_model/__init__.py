"""Measures, fits and scores a cost model of matmuls. `matmul_cost` and `prologue_cost` bring the problems."""
