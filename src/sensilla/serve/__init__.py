"""`serve` and `replay`: live sensors in, decisions out. No torch."""
