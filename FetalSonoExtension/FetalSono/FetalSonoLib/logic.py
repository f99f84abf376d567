"""The panel's operations, without widgets."""

import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import slicer

from fetalsono.clinical.dating import GivenAge
from fetalsono.clinical.flags import compute_error_bands
from fetalsono.editing import Review, compute_ruler_spacing, get_manual_changes, update_reviews
from fetalsono.exam import Exam, Survey, SurveyEntry, normalize_fetus_label
from fetalsono.export import OutputError
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.report import ExamFolder
from fetalsono.scans import InputFile, NotAScanError, ScanError
from fetalsono.scans.frames import translate_errors
from FetalSonoLib import markups, sources, volumes
from FetalSonoLib.exam import get_scene_exams
from FetalSonoLib.image import Image
from FetalSonoLib.scan_loading import open_scan, open_volume

StrPath = str | os.PathLike[str]
Job = Generator[float, None, None]
"""A long operation that yields the completed fraction after each step. Closing it cancels the rest."""


class FetalSonoLogic:
    """Every instance sees the same images: those of `slicer.mrmlScene`.

    logic = FetalSonoLogic()
    logic.load("exam")
    findings = logic.measure()
    logic.export("results")
    """

    def __init__(self, bundles: Sequence[StrPath] = ()) -> None:
        self.bundles = bundles
        """Directories of retrained bundles, to use in place of the shipped ones."""
        self.exam = get_scene_exams(slicer.mrmlScene)

    def load(self, path: StrPath) -> volumes.Volume:
        """Open a file or directory, show its first image, and return that volume. `exam.images` has the others.

        Raises `ScanError` if there is no image at all.
        """
        images: list[Image] = []
        _run_to_completion(self.load_in_steps([path], images))
        if not images:
            failures = (entry for entry in self.exam.entries.values() if isinstance(entry, Finding))
            errors = [f"{each.source}: {each.error}" for each in failures if Path(each.source).is_relative_to(path)]
            raise ScanError("\n".join(errors) or f"{path}: found no scans")
        return images[0].volume

    def measure(self, volume: volumes.Volume | None = None) -> list[Finding]:
        """Measure and show `volume`, which may be any in the scene, or by default measure every open image.

        Edits are kept. If an image fails, the rest are measured, and then this raises `ScanError`.
        """
        images = self.exam.images if volume is None else self.add_volume(volume)
        _run_to_completion(self.measure_in_steps(images))
        if failed := next((image for image in images if image.error), None):
            raise ScanError(f"{failed.name}: {failed.error}")
        return [finding for image in images for finding in image.results]

    def export(self, directory: StrPath) -> None:
        """Write what `fetalsono measure --out` writes, edits included."""
        _run_to_completion(self.export_in_steps(directory, []))

    def load_in_steps(self, paths: Iterable[StrPath], images: list[Image]) -> Job:
        """Appends the opened images to `images`."""
        survey = Survey(paths, check_pictures=False)
        self.exam.add_reports(survey)
        for done, entry in enumerate(survey.entries):
            yield done / len(survey.entries)
            opened = self.load_entry(entry, entry.source.path.name)
            if opened and not images:
                self.exam.views.show(opened[0])
            images += opened

    def load_entry(self, entry: SurveyEntry, name: str) -> list[Image]:
        """An unreadable file is listed with its error, unless it was found in a directory and is not a scan."""
        images, reason, path = [], None, entry.source.path
        try:
            with translate_errors("could not be opened"):
                images = [] if entry.is_report else open_scan(self.exam, sources.read_file(path), name)
        except NotAScanError as error:
            reason = entry.error or (str(error) if entry.source.named else None)
        except ScanError as error:
            reason = str(error)
        self.exam.set_failure(str(path), reason, entry.header and entry.header.tags)
        return images

    def load_database_reports(self, images: Iterable[Image]) -> None:
        """Read the scanner reports that Slicer's DICOM database has for the studies of `images`."""
        study_uids = dict.fromkeys(filter(None, (image.record.study_uid for image in images)))
        survey = Survey(InputFile(path, named=False) for uid in study_uids for path in sources.find_report_files(uid))
        self.exam.add_reports(survey)
        for entry in survey.entries:
            self.exam.set_failure(str(entry.source.path), entry.error)

    def add_volume(self, volume: volumes.Volume) -> list[Image]:
        """Register a volume that another module loaded, and show it."""
        try:
            images = open_volume(self.exam, volume)
        except ScanError as error:
            raise ScanError(f"{volume.GetName()}: {error}") from None
        if sources.is_from_database(volume):
            self.load_database_reports(images)
        self.exam.views.show(images[0])
        return images

    def measure_in_steps(self, images: Sequence[Image]) -> Job:
        """An image that fails gets an `error`, and the rest are done. A cancelled loop keeps its old results."""
        done, total = 0, sum(image.frame_count for image in images)
        measurer = Measurer.load(self.bundles)
        for image in images:
            image.overlay.cancel_placement()
        for image in images:
            findings = []
            try:
                for frame in range(image.frame_count):
                    yield (done + frame) / total
                    if image not in self.exam.images:
                        break
                    review = image.record.reviews.get(frame)
                    findings.append(_measure_frame(measurer, image, frame, review and review.locked_plane))
                else:
                    image.update_record(bands=compute_error_bands(measurer.bundles[CALIPERS].settings))
                    image.set_reviews(update_reviews(image.record.reviews, findings))
                    if image is self.exam.views.current and image.frame not in image.findings:
                        self.exam.views.show(image, min(image.findings))
            except ScanError as error:
                image.set_reviews(image.record.reviews, str(error))
            done += image.frame_count

    def export_in_steps(self, directory: StrPath, kept_edit_sources: list[str]) -> Job:
        """Adds to `kept_edit_sources` each source whose corrections from an earlier export were kept."""
        entries, exams = list(self.exam.entries.values()), self.build_exams()
        steps = len(entries) + len(exams)
        with ExamFolder(directory) as output:
            for done, entry in enumerate(entries):
                yield done / steps
                if isinstance(entry, Finding):
                    output.add(None, [entry])
                elif entry in self.exam.images:
                    changes = get_manual_changes(entry.record.reviews, entry.record.scaled_by_hand)
                    output.add(entry.scan, entry.results, changes)
            for done, exam in enumerate(exams, len(entries)):
                yield done / steps
                output.add_exam(exam)
        kept_edit_sources += output.kept_edit_sources
        if output.failures:
            raise OutputError("; ".join(output.failures))

    def build_exams(self) -> list[Exam]:
        """Return each exam that has a measured image, with its chosen values and flags, edits included."""
        return self.exam.build_exams()

    def set_age(self, image: Image, given: GivenAge | None) -> None:
        """Date the exam of `image`, or with None use its files' age. Raises `ValueError` if `given` is invalid."""
        if given:
            given.get_days_on(None)
        self.exam.update_record(self.exam.list_exam_images(image), given_age=given)

    def set_fetus(self, image: Image, label: str) -> None:
        self.exam.update_record([image], fetus=normalize_fetus_label(label))

    def group_images_without_study(self, are_one_exam: bool) -> None:
        """Set whether the open images that have no study are one exam. Images opened later are not affected."""
        images_without_study = [image for image in self.exam.images if not image.header.study_key.study_uid]
        self.exam.update_record(images_without_study, one_exam=are_one_exam)

    # The corrections below apply to the frame of `image` that is displayed.

    def measure_frame(self, image: Image, plane: str | None = None) -> None:
        """Measure as `plane`, or with None as the predicted plane. The frame is kept, even if it is not the best."""
        measurer = Measurer.load(self.bundles)
        proposed = _measure_frame(measurer, image, image.frame, plane)
        image.update_record(bands=compute_error_bands(measurer.bundles[CALIPERS].settings))
        review = image.record.reviews.get(image.frame, Review(proposed))
        image.set_review(image.frame, replace(review.with_proposal(proposed), plane=plane, chosen=True))

    def start_placement(self, image: Image, name: str) -> markups.Markup:
        """The next clicks in the view place `name` again."""
        self.remove_caliper(image, name)
        caliper = image.overlay.start_caliper(image.frame, name)
        image.show_overlay()
        return caliper

    def remove_caliper(self, image: Image, name: str) -> None:
        image.set_review(image.frame, image.record.reviews[image.frame].with_handles(name, []))

    def reset_caliper(self, image: Image, name: str) -> None:
        image.set_review(image.frame, image.record.reviews[image.frame].reset(name))

    def start_ruler(self, image: Image) -> markups.Markup:
        """The next two clicks in the view mark two ticks of the picture's own ruler."""
        ruler = image.overlay.start_ruler()
        image.show_overlay()
        return ruler

    def calibrate(self, image: Image, length_mm: float) -> None:
        """Set the scale from `length_mm` between the marked ticks. Raises `ValueError` if it gives no valid scale."""
        if not image.accepts_ruler:
            raise ValueError("this picture has its own calibration")
        image.set_spacing(
            compute_ruler_spacing(image.overlay.get_ruler_px(image.record), length_mm, image.record.pane.aspect_ratio)
        )
        self.exam.views.fit()
        # The scale decides what is withheld as impossible.
        for frame, review in image.record.reviews.items():
            proposed = _measure_frame(Measurer.load(self.bundles), image, frame, review.locked_plane)
            image.set_review(frame, review.with_proposal(proposed))


def _measure_frame(measurer: Measurer, image: Image, frame: int, plane: str | None) -> Finding:
    scan = image.scan
    with translate_errors("could not be measured"):
        return measurer.measure_pane(scan, image.record.pane, frame, scan.frame(frame), plane=plane)


def _run_to_completion(job: Job) -> None:
    for _ in job:
        pass
