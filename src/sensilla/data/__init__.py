"""Recordings, time, labels, examples and splits."""
