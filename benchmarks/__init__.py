"""Sensilla beside its peers. Run `python -m benchmarks DATA`."""
