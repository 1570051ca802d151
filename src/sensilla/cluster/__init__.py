"""Driving the workflow in other places: on several devices, or on a Ray cluster."""
