"""A short hash, by which a stored file knows something without holding it."""

import hashlib


def digest(*parts: object) -> str:
    """Of plain values, whose reprs are the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
