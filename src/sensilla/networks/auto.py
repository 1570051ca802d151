"""The default. No one family wins on all sensors, and these make different mistakes."""

from sensilla.networks import NETWORKS, Blend

MEMBERS = {
    "window": ("kernels", "spectral", "cnn"),
    "table": ("linear", "mlp"),
    "regress": ("linear", "mlp", "kernels", "spectral"),
    "rul": ("mlp",),
    "forecast": ("linear", "arx", "mlp"),
    "denoise": ("linear", "tcn"),
    "next": ("linear",),
    "around": ("tcn",),
}
NETWORKS.add("auto", Blend(MEMBERS), "A few quick networks that suit the task, weighed on held-out data.", ("streams",))

# What a search tries first, of those that suit the task.
PROMISING = ("auto", "cnn", "resnext", "mobilenet", "gru", "tcn", "mlp", "patchtst", "conv_autoencoder")
