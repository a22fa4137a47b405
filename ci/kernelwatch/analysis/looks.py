"""The numbers of replicates at which the gate looks at a series. `estimate.py` says what it then decides."""

FEWEST_REPLICATES = 3
EARLY_REPLICATES = 4
FIRST_REPLICATES = 8
CONFIRMING_REPLICATES = 16
MOST_REPLICATES = 128
