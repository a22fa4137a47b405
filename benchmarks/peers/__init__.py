"""`make peers`: solder beside eager and Inductor, in one run."""
