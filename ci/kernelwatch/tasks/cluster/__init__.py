"""Runs tasks on Ray. Only `driver.py` and `local.py` import it, in a process of their own."""
