"""The data files of a saved scene. File > Save names each after its node, and lets one overwrite another."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

import slicer

from FetalSonoLib.formatting import replace_unprintable

# Slicer deletes any other character from a node's name, and does not repeat an extension that the name ends in.
_DELETED_FROM_FILE_NAME = re.compile(r"[^A-Za-z0-9 \-_.()$!~#'%^{}]|(\.seq|\.nrrd)+$", re.IGNORECASE)


def set_unique_name(node: slicer.vtkMRMLNode, name: str) -> None:
    """Name a volume or sequence `name`, with a numeric suffix if another one would be saved to the same file."""
    others = chain(*map(slicer.util.getNodesByClass, ("vtkMRMLVolumeNode", "vtkMRMLSequenceNode")))
    used_stems = {"", *(_get_file_stem(other.GetName() or "") for other in others if other is not node)}
    # A scene does not escape its files' names, so one "&" would make it unreadable.
    name = re.sub("[<>&]", "_", replace_unprintable(name))
    candidates = chain([name], (f"{name}_{number}" for number in count(1)))
    node.SetName(next(candidate for candidate in candidates if _get_file_stem(candidate) not in used_stems))


def find_nodes_with_shared_file(nodes: Iterable[slicer.vtkMRMLNode]) -> set[slicer.vtkMRMLNode]:
    """Return those of `nodes` that were read from the same file as another of them."""
    nodes_by_file = defaultdict(set)
    for node in nodes:
        if (storage := node.GetStorageNode()) and storage.GetFileName():
            path = Path(storage.GetFullNameFromFileName())
            # By inode, because two spellings are one file on a case-insensitive file system.
            nodes_by_file[(path.parent, path.stat().st_ino) if path.is_file() else path].add(node)
    return {node for group in nodes_by_file.values() if len(group) > 1 for node in group}


def _get_file_stem(node_name: str) -> str:
    return _DELETED_FROM_FILE_NAME.sub("", node_name).strip().casefold()
