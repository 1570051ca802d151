"""The default. No one family wins on all sensors, and these three make different mistakes."""

from sensilla.networks import NETWORKS, Blend

NETWORKS.add(
    "auto",
    Blend(("kernels", "spectral", "cnn")),
    "Random kernels, a spectral front end and small CNNs, weighed on held-out groups.",
    supports=("streams",),
)
