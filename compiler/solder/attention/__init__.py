"""Finds attention in a program, and computes it without storing the scores."""
