"""Driving the workflow many times: comparing networks, cross-validating and searching."""
