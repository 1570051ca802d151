"""Answers for samples as they arrive, by the same rules as for a file."""
