"""Seeded fuzzers with shrinking: whole programs against eager, and the index algebra against brute force."""
