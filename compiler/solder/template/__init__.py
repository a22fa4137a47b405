"""What all templates share: a registry of candidates, and the choice among them."""
