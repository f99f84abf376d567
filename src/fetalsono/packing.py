"""Packing a bundle in the layout of MONAI's model zoo, with a copy of the code that its configs call."""

import hashlib
import json
from importlib.metadata import requires
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from fetalsono.export.atomic import write_atomically
from fetalsono.inference.bundle import Bundle, BundleError, get_network_names, list_shipped_bundles, read_metadata

WORKFLOW_EXPRESSION = (
    "$next((caller for call in inspect.stack(0)"
    " if isinstance(caller := call.frame.f_locals.get('self'), monai.bundle.ConfigWorkflow)), None)"
)
"""The config expression for the running workflow, which MONAI passes to no config, and which has the config's path."""

_ENTRY_CONFIGS = ("configs/train.json", "configs/evaluate.json", "configs/inference.json")


def pack_bundle(bundle_directory: Path, output_directory: Path) -> Path:
    """Write the bundle to `output_directory` as a zip, beside its SHA-256. The same files give the same bytes."""
    bundle = Bundle.open(bundle_directory)
    required = ["LICENSE", *_ENTRY_CONFIGS, *_list_model_files(bundle_directory, ".pt")]
    if missing := [name for name in required if not (bundle_directory / name).is_file()]:
        raise BundleError(f"{bundle_directory} has no {missing[0]}: name a complete bundle, as in monai_bundles")
    # A site's own weights keep their hash in the name, so that they never overwrite the shipped zip.
    shipped_directory = list_shipped_bundles().get(bundle.role)
    is_shipped = shipped_directory and bundle.version == read_metadata(shipped_directory)["version"]
    version = bundle.version.partition("+")[0] if is_shipped else bundle.version.replace("+", "_")
    archive_path = output_directory / f"{bundle.role}_v{version}.zip"
    output_directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(archive_path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        for name, content in sorted(_read_contents(bundle_directory, bundle.role).items()):
            entry = ZipInfo(f"{bundle.role}/{name}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, ZIP_DEFLATED)
    with write_atomically(archive_path.with_suffix(".zip.sha256")) as temporary_path:
        temporary_path.write_text(f"{hashlib.sha256(archive_path.read_bytes()).hexdigest()}  {archive_path.name}\n")
    return archive_path


def _read_contents(bundle_directory: Path, role: str) -> dict[str, bytes]:
    """Return the zip's files by name. This is an allowlist, because a training run also writes images of scans."""
    paths = [bundle_directory / "LICENSE", *bundle_directory.glob("configs/*.*"), *bundle_directory.glob("docs/*.md")]
    paths += [bundle_directory / name for name in _list_model_files(bundle_directory, ".pt", ".onnx")]
    files = {path.relative_to(bundle_directory).as_posix(): path for path in paths}
    package_directory = Path(__file__).resolve().parent
    for path in package_directory.rglob("*.*"):
        relative_path = path.relative_to(package_directory)
        if path.is_file() and not {"__pycache__", "bundles"} & {*relative_path.parts}:
            files[f"fetalsono/{relative_path.as_posix()}"] = path
    # A finding combines the results of every role.
    for other_role, other_directory in list_shipped_bundles().items():
        if other_role != role:
            names = ["configs/metadata.json", *_list_model_files(other_directory, ".onnx")]
            files |= {f"fetalsono/bundles/{other_role}/{name}": other_directory / name for name in names}
    contents = {name: path.read_bytes() for name, path in files.items()}
    contents |= {name: _inline_workflow_expression(contents[name]) for name in _ENTRY_CONFIGS}
    return contents | {"requirements.txt": _format_requirements().encode()}


def _inline_workflow_expression(content: bytes) -> bytes:
    """A packed config needs its own path to import the packed code, so it cannot call `find_workflow` for it."""
    config = json.loads(content)
    if "find_workflow" not in config.get("workflow", ""):
        return content
    config |= {"imports": ["$import inspect", *config["imports"]], "workflow": WORKFLOW_EXPRESSION}
    return (json.dumps(config, indent=2) + "\n").encode()


def _list_model_files(bundle_directory: Path, *suffixes: str) -> list[str]:
    return [
        f"models/{name}{suffix}" for name in get_network_names(read_metadata(bundle_directory)) for suffix in suffixes
    ]


def _format_requirements() -> str:
    lines = [line.partition(";") for line in requires("fetalsono") or ()]
    return "".join(f"{package}\n" for package, _, marker in lines if not marker or "monai" in marker)
