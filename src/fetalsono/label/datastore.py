"""An adapter from `AnnotationService` to the methods of MONAI Label's `Datastore` that the allowed routes call."""

from pathlib import Path
from typing import Any

from fetalsono.label.annotations import parse_reader_name
from fetalsono.label.service import AnnotationService
from fetalsono.label.store import RequestError


class Datastore:
    def __init__(self, service: AnnotationService) -> None:
        self._service, self._sample_index, self._annotations = service, service.sample_index, service.annotations

    def status(self) -> dict[str, Any]:
        images = self._sample_index.by_id
        return {
            "total": len(images),
            "completed": len(images.keys() & self._annotations.by_sample.keys()),
            "unreadable": len(self._sample_index.unreadable),
            "unranked": self._sample_index.unranked_count,
        }

    def json(self) -> dict[str, Any]:
        objects = {
            sample_id: {
                "file": _replace_surrogates(ranked.sample.file),
                "uncertainty": ranked.uncertainty,
                "readers": [
                    annotation.reader for annotation in self._annotations.by_sample.get(sample_id, {}).values()
                ],
            }
            for sample_id, ranked in self._sample_index.by_id.items()
        }
        unreadable = {
            _replace_surrogates(file): _replace_surrogates(message)
            for file, message in self._sample_index.unreadable.items()
        }
        return {"objects": objects, "unreadable": unreadable}

    def datalist(self) -> list[dict[str, Any]]:
        raise RequestError("`fetalsono label export` writes the list that training reads", 404)

    def get_image_uri(self, image_id: str) -> str:
        return str(self._sample_index.find_sample(image_id)[1])

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        """The result has no file name, because MONAI Label logs it."""
        sample, path = self._sample_index.find_sample(image_id)
        name, age_days = sample.id + _get_volume_suffix(path), self._sample_index.get_age_days(sample)
        return {"frame": sample.frame, "pane": sample.pane, "name": name, "age_days": age_days}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """Ignore MONAI Label's record of an assignment, because the service stores its own."""

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(self._annotations.paths.get(label_id, ""))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Any) -> str:
        upload = Path(label_filename)
        markups = upload.read_bytes()
        upload.unlink()  # MONAI Label removes it only on success.
        if label_tag != "final":
            raise RequestError("only a person's label is kept, and its tag is final")
        if not isinstance(label_info, dict):
            raise RequestError("params must be a JSON object")
        return self._service.submit(image_id, parse_reader_name(label_info.get("client_id")), markups, label_info)


def _get_volume_suffix(path: Path) -> str:
    """Volumes are the only scans whose format is detected from the file name."""
    suffixes = (".nii.gz", ".nii", ".nrrd", ".mha")
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def _replace_surrogates(name: str) -> str:
    """A file name may hold bytes that are not UTF-8, which JSON cannot encode."""
    return name.encode(errors="replace").decode()
