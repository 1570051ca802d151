"""The default. No one family wins on all sensors, and these make different mistakes."""

from sensilla.networks import NETWORKS, Blend, Shape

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


def for_cases(shape: Shape) -> list[str]:
    """Cases never stream, and are often aligned. Wavelets help where there are few channels to spread them over."""
    return ["intervals", *["kernels:count=384,front=scalogram"] * (shape.channels <= 3)] * (shape.window >= 16)


NETWORKS.add(
    "auto",
    Blend(MEMBERS, for_cases),
    "A few quick networks that suit the task, weighed on held-out data.",
    ("streams",),
)

# What a search tries first, of those that suit the task.
PROMISING = ("auto", "cnn", "resnext", "spectral", "mobilenet", "gru", "tcn", "mlp", "patchtst", "conv_autoencoder")
