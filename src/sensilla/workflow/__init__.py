"""The stages of `fit`: prepare, train, calibrate, package, score. Each can be called alone."""
