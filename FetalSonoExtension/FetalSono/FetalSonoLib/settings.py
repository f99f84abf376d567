"""A site's own bundles, stored by role in Slicer's settings."""

import qt

from fetalsono.inference.bundle import Bundle

_GROUP = "FetalSono/Bundles"


def get_bundle_directories() -> list[str]:
    settings = qt.QSettings()
    settings.beginGroup(_GROUP)
    return [settings.value(role) for role in settings.childKeys()]


def set_bundle_directory(directory: str) -> None:
    """Replace the bundle of the same role. Raises `BundleError`, and changes nothing, if it cannot be loaded."""
    qt.QSettings().setValue(f"{_GROUP}/{Bundle.open(directory).role}", directory)


def clear_bundle_directories() -> None:
    qt.QSettings().remove(_GROUP)
