"""Learners, and the batches that they learn from."""
