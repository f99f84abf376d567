"""Annotating with a server, without widgets. Calipers and the plane are corrected as on any other image."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fetalsono.anatomy import SCREENS, Screen, get_plane_structures
from fetalsono.clinical.dating import GivenAge
from fetalsono.editing import Review
from fetalsono.export.markups import create_markups_document
from fetalsono.findings import Finding, HeatMap
from fetalsono.geometry import Spacing
from FetalSonoLib import sources, volumes
from FetalSonoLib.annotation_client import Client, ServerError
from FetalSonoLib.image import Image
from FetalSonoLib.logic import FetalSonoLogic
from FetalSonoLib.scan_loading import open_scan
from FetalSonoLib.serialization import attach_heat_maps


@dataclass
class Task:
    """The image that is being labelled."""

    id: str
    image: Image
    frame: int
    is_blind: bool
    file_spacing_mm: Spacing | None
    proposals: dict[str | None, Finding] = field(default_factory=dict)
    """By the requested plane."""
    plane: str | None = None
    """The plane that the reader chose."""
    screen_labels: dict[str, object] = field(default_factory=dict)
    """The reader's choices, by `Screen.label_field`."""
    marked_not_visible: set[str] = field(default_factory=set)

    @property
    def review(self) -> Review | None:
        return self.image.record.reviews.get(self.frame)

    @property
    def screens(self) -> list[Screen]:
        """The screens of the current plane."""
        return [screen for screen in SCREENS.values() if self.review and self.review.proposed.plane in screen.planes]

    @property
    def not_visible(self) -> list[str]:
        """The names in `marked_not_visible` that have no caliper."""
        names = self.review.names if self.review else []
        return [name for name in names if name in self.marked_not_visible and not len(self.review.get_handles_px(name))]


class AnnotationLogic:
    """Raises `ServerError`, `ScanError` or `ValueError` on failure, and then the open image stays as it is.

    annotation = AnnotationLogic(FetalSonoLogic())
    annotation.connect("http://127.0.0.1:8000", "anna")
    task = annotation.open_next_task()
    annotation.submit()
    """

    def __init__(self, logic: FetalSonoLogic) -> None:
        self.exam = logic.exam
        self.info: dict[str, Any] = {}
        """The server's `/info/` as of the last action, or empty before `connect`."""
        self._client: Client | None = None
        self._task: Task | None = None
        self.exam.listeners.append(self._apply_server_proposal)

    def close(self) -> None:
        self.exam.listeners.remove(self._apply_server_proposal)

    @property
    def task(self) -> Task | None:
        """The open task, or None if its image was removed from the scene."""
        return self._task if self._task and self._task.image in self.exam.images else None

    def connect(self, address: str, reader: str) -> None:
        if not reader.strip():
            raise ValueError("give your name, which each label records")
        client = Client(address.strip(), reader.strip())
        if (info := client.get("/info/")).get("name") != "FetalSono":
            raise ValueError("that server does not run FetalSono's app")
        self._client, self.info = client, info

    def open_next_task(self, second_reading: bool = False, blind: bool = False) -> Task | None:
        """Return None if no image is available."""
        if self.task:
            raise ValueError("submit or skip the open image first")
        self.info = self._client.get("/info/")
        if not (sample := self._client.post("/activelearning/least_sure", second_reading=second_reading, blind=blind)):
            return None
        proposals = {} if blind else {None: self._fetch_proposal(sample["id"], None)}
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, Path(sample["name"]).name)
            self._client.download(sample["id"], path)
            # Only the server has the rest of the exam, so the age is the server's and not this file's.
            scan = replace(sources.read_file(path), tags={})
            images = open_scan(self.exam, scan, f"To label {sample['id'][:6]}")
        image = images.pop(sample["pane"])
        for other_pane in images:
            volumes.remove_node(other_pane.volume)
        if (age_days := sample.get("age_days")) is not None:
            self.exam.update_record([image], given_age=GivenAge("ga", f"{age_days // 7}w{age_days % 7}d"))
        self._task = Task(sample["id"], image, sample["frame"], blind, image.record.pane.spacing_mm, proposals)
        self._apply_server_proposal()
        self.exam.views.show(image, sample["frame"])
        return self._task

    def set_not_visible(self, name: str, is_not_visible: bool) -> None:
        task = self.task
        if is_not_visible:
            task.marked_not_visible.add(name)
            task.image.set_review(task.frame, task.review.with_handles(name, []))
        else:
            task.marked_not_visible.discard(name)
            task.image.set_review(task.frame, task.review.reset(name))

    def submit(self) -> None:
        task = self.task
        if self.exam.views.current is not task.image or task.image.frame != task.frame:
            self.exam.views.show(task.image, task.frame)
            raise ValueError("the image to label was not displayed: look at it, and submit again")
        if task.review is None:
            raise ValueError("choose the plane under Measure as")
        if task.image.overlay.is_placing:
            task.image.overlay.cancel_placement()
            raise ValueError("a caliper or ruler was not finished: place it again, or submit without it")
        finding = task.image.findings[task.frame]
        for name, reason in finding.withheld.items():
            if len(task.review.get_handles_px(name)):
                raise ValueError(f"{name.upper()}: {reason}")
        screen_labels = {screen.label_field: task.screen_labels.get(screen.label_field) for screen in task.screens}
        for screen in task.screens:
            if screen_labels[screen.label_field] is None and not {*screen.structures} <= {*task.not_visible}:
                raise ValueError(f"grade the {screen.organ} first")
        self._client.save_label(
            task.id,
            create_markups_document(replace(finding, spacing_mm=task.file_spacing_mm)),
            plane=finding.plane,
            not_visible=task.not_visible,
            **screen_labels,
            spacing_mm=finding.spacing_mm,
            reviewed=True,
        )
        self._close_task()

    def skip(self) -> None:
        try:
            self._client.post("/fetalsono/skip", image=self.task.id)
        except ServerError as error:
            if error.status not in (404, 410):  # A task whose file is gone is closed all the same.
                raise
        self._close_task()

    def train(self, model: str, **options: float) -> None:
        self._client.post(f"/train/{model}", **options)

    def stop_training(self) -> None:
        self._client.delete("/train/")

    def get_training_status(self) -> dict[str, Any]:
        """Empty before the server's first run."""
        try:
            status = self._client.get("/train/")
        except ServerError as error:
            if error.status != 404:
                raise
            status = {}
        self.info = self._client.get("/info/")
        return status

    def restore(self, model: str, version: str) -> None:
        self._client.post("/fetalsono/restore", model=model, version=version)
        self.info = self._client.get("/info/")

    def _close_task(self) -> None:
        task, self._task = self._task, None
        volumes.remove_node(task.image.volume)

    def _apply_server_proposal(self) -> None:
        """Replace any finding of Slicer's local models by the server's proposal, or by an empty one if blind."""
        if (task := self.task) is None or task.image.is_resized:
            return
        review, reviews = task.review, task.image.record.reviews
        task.plane = (review.plane if review else None) or (task.plane if task.is_blind else None)
        if task.is_blind and task.plane is None:
            if reviews:
                task.image.set_reviews({})
            return
        if task.plane not in task.proposals:
            task.proposals[task.plane] = self._create_proposal(task)
        proposed = task.proposals[task.plane]
        # `withheld` is not compared, because placing an off-plane caliper adds to it.
        if review is None or replace(review.proposed, withheld=proposed.withheld) != proposed or len(reviews) > 1:
            review = review.with_proposal(proposed) if review else Review(proposed)
            task.image.set_reviews({task.frame: replace(review, plane=task.plane, chosen=True)})

    def _create_proposal(self, task: Task) -> Finding:
        reason = "blind reading"
        if not task.is_blind:
            try:
                return self._fetch_proposal(task.id, task.plane)
            except ServerError as error:
                reason = str(error)
        withheld = {structure.name: f"{reason}: place it by hand" for structure in get_plane_structures(task.plane)}
        image = task.image
        location = {"frame": task.frame, "frames": image.frame_count, "region": image.record.pane.region}
        return Finding(task.id, **location, plane=task.plane, withheld=withheld)

    def _fetch_proposal(self, sample_id: str, plane: str | None) -> Finding:
        # Every model gives the same findings.
        (line,) = self._client.infer(next(iter(self.info["models"])), sample_id, plane=plane)["findings"]
        finding = Finding.from_json(line)
        if (entry := line["heat_map"]) is None:
            return finding
        heat_map = HeatMap(np.array(entry["cells"], np.float32), np.array(entry["cells_to_source"]))
        # A server of version 0.2.0 names no screen, and has only one.
        return attach_heat_maps(finding, {entry.get("screen") or next(iter(finding.screens)): heat_map})
