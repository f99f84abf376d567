"""Which planes, measurements and screens each bundle is responsible for, according to its metadata."""

from collections.abc import Iterable

from fetalsono.anatomy import SCREENS, STRUCTURES, Screen
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import Bundle, list_shipped_bundles
from fetalsono.label.store import RequestError
from fetalsono.label_format import Label


def validate_role(model: object) -> str:
    roles = list(list_shipped_bundles())
    if model not in roles:
        raise RequestError(f"model must be one of {', '.join(roles)}", 404)
    return str(model)


def get_bundle_screens(bundle: Bundle) -> list[Screen]:
    """Return the screens for which `bundle` has a threshold."""
    return [screen for name, screen in SCREENS.items() if name in bundle.settings["thresholds"]]


def get_plane_role(measurer: Measurer, plane: str | None) -> str:
    """Return the role of the bundle that screens `plane`, or else of the first bundle, which classifies planes."""
    for role, bundle in measurer.bundles.items():
        if any(plane in screen.planes for screen in get_bundle_screens(bundle)):
            return role
    return next(iter(measurer.bundles))


def list_role_measurements(measurer: Measurer, role: str) -> list[str]:
    return [name for name, structure in STRUCTURES.items() if get_plane_role(measurer, structure.planes[0]) == role]


def select_patients(bundle: Bundle, labels: Iterable[Label], split: str) -> set[str]:
    """Return the patients of `split` who have a label for one of the calipers, outlines or screens of `bundle`."""
    channels, screens = bundle.channels, get_bundle_screens(bundle)

    def is_relevant(label: Label) -> bool:
        return any(get_screen_target(screen, label) is not None for screen in screens) or any(
            name in channels.calipers or STRUCTURES[name].outline in channels.outlines for name in label.points_px
        )

    return {label.patient.casefold() for label in labels if label.split == split and is_relevant(label)}


def get_screen_target(screen: Screen, label: Label) -> bool | None:
    """Return True for a positive of `screen`, False for a negative, and None if `label` is neither."""
    value = getattr(label, screen.label_field)
    return True if value in screen.positive_labels else False if value in screen.negative_labels else None
