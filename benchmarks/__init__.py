"""solder's asv suites. docs/method/solder.md describes them."""
