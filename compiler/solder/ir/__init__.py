"""The intermediate representation: immutable, interned data, with a printer and a verifier."""
