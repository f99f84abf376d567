"""The workflow and the options of a `monai.bundle run`."""

import hashlib
import json
import re
from collections.abc import Sequence
from difflib import get_close_matches

from monai.bundle import ConfigParser, ConfigWorkflow

from fetalsono.label_format import Label
from fetalsono.packing import WORKFLOW_EXPRESSION

_STEP_IDS = {"imports", "initialize", "run", "finalize", "_meta_"}
# These may differ between a run and its resumption.
_INCIDENTAL = {"_meta_", "bundle_root", "dataset_dir", "output_dir", "device", "workers", "cache_images", "check_every"}


def find_workflow() -> ConfigWorkflow | None:
    """Return the workflow that is parsing the calling config, or None under a tool that has none, as `ckpt_export`."""
    config = {"imports": ["$import inspect"], "workflow": WORKFLOW_EXPRESSION}
    return ConfigParser(config).get_parsed_content("workflow")


def refuse_unknown(workflow: ConfigWorkflow, config_name: str) -> None:
    """Raise `ValueError` for an option that `config_name` lacks and that no item refers to. MONAI would ignore it."""
    config, defaults = workflow.parser.get(), ConfigParser.load_config_file(workflow.config_root_path / config_name)
    referenced_ids = {name.replace("::", "#") for name in re.findall(r"@(\w+(?:(?:#|::)\w+)?)", str(config))}
    known_ids = _STEP_IDS | referenced_ids | _list_option_ids(defaults)
    if unknown_ids := sorted(_list_option_ids(config) - known_ids):
        suggestion = "".join(f" Did you mean --{name}?" for name in get_close_matches(unknown_ids[0], known_ids, 1))
        raise ValueError(f"{config_name} has no option --{unknown_ids[0]}.{suggestion}")


def _list_option_ids(config: dict) -> set[str]:
    return {*config, *(f"{section}#{name}" for section in ("train", "edges") for name in config.get(section, ()))}


def fingerprint(workflow: ConfigWorkflow, labels: Sequence[Label]) -> str:
    """Return a hash of `labels` and of the options that affect the weights. A run resumes only with the same hash."""
    options = {name: value for name, value in workflow.parser.get().items() if name not in _INCIDENTAL}
    digest = hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode())
    for label in labels:
        digest.update(json.dumps(label.to_json(label.image.parent)).encode())
    return digest.hexdigest()
