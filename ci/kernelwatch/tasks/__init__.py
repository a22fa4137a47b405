"""Work as tasks, which run in this process, in a CI job of their own, or on a Ray cluster."""
