"""Times the tiles of the grouped matmul template against the library, and scores the rule that picks one."""
