"""The images of a scene, synchronized with it as nodes are deleted and scenes are opened and closed."""

from collections.abc import Callable, Iterable
from functools import cache

import slicer
import vtk

from fetalsono.exam import Exam, ExamBuilder, ScanHeader, Survey
from fetalsono.findings import Finding
from fetalsono.scans import ScanError
from fetalsono.scans.study import Tags
from FetalSonoLib import RECORD_ATTRIBUTE, find_record_nodes, volumes
from FetalSonoLib.foreign_edits import drop_foreign_edits
from FetalSonoLib.formatting import replace_unprintable
from FetalSonoLib.image import VOLUME_ROLE, Image
from FetalSonoLib.overlay import hide_calipers
from FetalSonoLib.record import Record
from FetalSonoLib.scene_restoration import find_overwritten_nodes, restore_record
from FetalSonoLib.serialization import parse_failure_tags, serialize_failure, serialize_record
from FetalSonoLib.views import SliceViews


@cache
def get_scene_exams(scene: slicer.vtkMRMLScene) -> "SceneExams":
    """Return the one instance for `scene`. A second one would treat this one's markup updates as edits."""
    return SceneExams(scene)


class SceneExams(slicer.util.VTKObservationMixin):
    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        super().__init__()
        self.entries: dict[slicer.vtkMRMLNode, Image | Finding] = {}
        """By the node of its record: an image, or a finding that says why there is none."""
        self.listeners: list[Callable[[], None]] = []
        self.views = SliceViews(self._notify_listeners)
        self._scene = scene
        self._builder = ExamBuilder()
        """Holds every header and scanner report of the scene, which determine each image's exam and age."""
        self._failure_headers: dict[slicer.vtkMRMLNode, ScanHeader] = {}
        """Of the unreadable files whose study is known."""
        self._report_surveys: list[Survey] = []
        """Kept for images that are opened after their scanner report."""
        self.addObserver(scene, scene.StartCloseEvent, self._on_closing)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._register_records)
        self.addObserver(scene, scene.NodeAddedEvent, self._on_node_added)
        self.addObserver(scene, scene.NodeRemovedEvent, self._on_node_removed)
        self._register_records()

    @property
    def images(self) -> list[Image]:
        return [entry for entry in self.entries.values() if isinstance(entry, Image)]

    def find_image(self, volume: volumes.Volume) -> Image | None:
        return next((image for image in self.images if image.volume is volume), None)

    def list_exam_images(self, image: Image) -> list[Image]:
        """Return the images of the exam of `image`, itself included."""
        return [other for other in self.images if other.exam_key == image.exam_key]

    def build_exams(self, only_image: Image | None = None) -> list[Exam]:
        """Return each exam that has a measured image, or only that of `only_image`."""
        builder = self._create_builder()
        for node, entry in self.entries.items():
            header = entry.header if isinstance(entry, Image) else self._failure_headers.get(node)
            if header is None or (only_image and builder.get_key(header) != only_image.exam_key):
                continue
            if isinstance(entry, Image):
                builder.add_scan(header, entry.results, entry.read_scan, entry.record.bands)
            else:
                builder.add_scan(header, [entry])
        return builder.build_exams()

    def add_reports(self, survey: Survey) -> None:
        """Give the scanner reports in `survey` to the images of their studies, whether open now or later."""
        if any(entry.is_report for entry in survey.entries):
            self._report_surveys.append(survey)
            for image in self.images:
                self._attach_reports(image)
            self._date_images()

    def add_image(self, record: Record, volume: volumes.Volume) -> Image:
        node = _add_record_node(record.source, serialize_record(record))
        node.SetNodeReferenceID(VOLUME_ROLE, volume.GetID())
        self.entries[node] = image = Image(node, self._notify_listeners)
        self._attach_reports(image)
        _add_header(self._builder, image)
        self._set_ages(other for other in self.images if other.header.study_key == image.header.study_key)
        return image

    def update_record(self, images: Iterable[Image], **fields: object) -> None:
        for image in images:
            image.update_record(**fields)
        self._date_images()

    def set_failure(self, source: str, error: str | None, tags: Tags | None = None) -> None:
        """Store why `source` could not be read and its header's `tags`, or with None, clear an earlier failure."""
        for node, entry in list(self.entries.items()):
            if (
                isinstance(entry, Finding)
                and entry.source == replace_unprintable(source)
                and not node.GetNodeReference(VOLUME_ROLE)
            ):
                self._scene.RemoveNode(node)
        if error:
            _add_record_node(source, serialize_failure(error, tags or {}))
            self._register_records()

    def _register_records(self, *_: object) -> None:
        new_nodes = [node for node in find_record_nodes() if node not in self.entries]
        drop_foreign_edits(new_nodes)
        overwritten_nodes = find_overwritten_nodes(new_nodes)
        for node in new_nodes:
            try:
                restore_record(node, overwritten_nodes)
                self.entries[node] = Image(node, self._notify_listeners)
            except ScanError as error:
                self.entries[node] = Finding(node.GetName(), error=str(error))
                if (tags := parse_failure_tags(node.GetAttribute(RECORD_ATTRIBUTE))).get("StudyInstanceUID"):
                    self._failure_headers[node] = ScanHeader(node.GetName(), tags)
                hide_calipers(node)
            else:
                self._attach_reports(self.entries[node])
        self._date_images()

    def _attach_reports(self, image: Image) -> None:
        """Each image stores them, because a saved scene has no other file."""
        known = image.record.scanner_reports
        found = [report for survey in self._report_surveys for report in survey.get_reports(image.record.tags)]
        if not set(found) <= set(known):
            image.update_record(scanner_reports=tuple(dict.fromkeys([*known, *found])))

    def _create_builder(self) -> ExamBuilder:
        builder = ExamBuilder()
        for node, entry in self.entries.items():
            if isinstance(entry, Image):
                _add_header(builder, entry)
            elif header := self._failure_headers.get(node):
                builder.add_header(header)
            else:
                builder.add_failure(entry)
        return builder

    def _date_images(self) -> None:
        """Call this when an image is removed or its header changes, because a builder can only be added to."""
        self._builder = self._create_builder()
        self._set_ages(self.images)

    def _set_ages(self, images: Iterable[Image]) -> None:
        for image in images:
            image.exam_key = self._builder.get_key(image.header)
            image.set_age(self._builder.get_age(image.header))
        self._notify_listeners()

    def _notify_listeners(self, *_: object) -> None:
        if not self._scene.IsBatchProcessing():
            self.views.update(self.images)
            for listener in self.listeners:
                listener()

    def _on_closing(self, *_: object) -> None:
        for image in self.images:
            image.release()
        self.entries.clear()
        self._failure_headers.clear()
        self._report_surveys.clear()
        self._builder = ExamBuilder()
        self.views.update([])

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_added(self, _scene: object, _event: str, node: slicer.vtkMRMLNode) -> None:
        if node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLSliceNode") or node.IsA("vtkMRMLSliceCompositeNode"):
            self._notify_listeners()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_removed(self, _scene: object, _event: str, node: slicer.vtkMRMLNode) -> None:
        for image in self.images:
            if node in (image.node, image.volume, image.browser, image.sequence):
                self._remove(image)
            else:
                image.on_node_removed(node)
        if self.entries.pop(node, None):
            self._failure_headers.pop(node, None)
            self._date_images()
        elif node.IsA("vtkMRMLVolumeNode"):
            self._notify_listeners()

    def _remove(self, image: Image) -> None:
        """Remove the remaining nodes of an image whose volume or record was deleted."""
        del self.entries[image.node]
        image.overlay.cancel_placement()
        image.release()
        loop = [] if self._scene.IsNodePresent(image.volume) else [image.browser, image.sequence]
        for node in filter(None, (*image.overlay.nodes, image.node, *loop)):
            volumes.remove_node(node)
        self._date_images()


def _add_header(builder: ExamBuilder, image: Image) -> None:
    builder.add_header(image.header)
    for report in image.record.scanner_reports:
        builder.add_report(image.record.tags, report)


def _add_record_node(source: str, text: str) -> slicer.vtkMRMLNode:
    node = slicer.vtkMRMLScriptedModuleNode()
    node.SetName(replace_unprintable(source))
    node.SetAttribute(RECORD_ATTRIBUTE, text)
    return slicer.mrmlScene.AddNode(node)
