"""Programs that nobody chose for solder: real models, their subgraphs, and the operators of kernel libraries."""
