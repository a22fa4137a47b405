"""Reads other tools' result files, and finds the commit and the machine that each was measured on."""
