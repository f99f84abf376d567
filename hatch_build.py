"""The wheel's build hook, which adds the files that measuring needs from every bundle in `monai_bundles`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        bundles_directory = Path(self.root, "monai_bundles")
        for pattern in ("*/configs/metadata.json", "*/models/*.onnx"):
            for path in bundles_directory.glob(pattern):
                wheel_path = Path("fetalsono/bundles", path.relative_to(bundles_directory))
                build_data["force_include"][str(path)] = wheel_path.as_posix()
