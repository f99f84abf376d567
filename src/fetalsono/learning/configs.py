"""The modules that the bundles' configs call, as `@code`.

They do not use MONAI's `imports`, which are resolved before a packed bundle's copy of this package is on `sys.path`.
"""

from fetalsono import label_format as labels  # Stored configs call it `@code.labels`.
from fetalsono.inference import bundle, channels
from fetalsono.learning import brain, calipers, edges, export, graphs, hygroma, options, retention, runner, training

__all__ = [
    "brain",
    "bundle",
    "calipers",
    "channels",
    "edges",
    "export",
    "graphs",
    "hygroma",
    "labels",
    "options",
    "retention",
    "runner",
    "training",
]
