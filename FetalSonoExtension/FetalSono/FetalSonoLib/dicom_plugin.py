"""Loads ultrasound from Slicer's DICOM database upright, and at the scale of each pane."""

import logging

import slicer
from DICOMLib import DICOMLoadable, DICOMPlugin

import FetalSonoLib
from FetalSonoLib import dependencies

# In each series, Slicer loads only what has the highest confidence, and loads all that tie. These tie with the plugins
# for 3D ultrasound, so that a volume and the stills beside it both load: SlicerHeart's, and Slicer's own for Enhanced
# US Volume. Both are above the 0.7 of the stock image sequence plugin, which calibrates only a single region.
_CONFIDENCE, _CONFIDENCE_BESIDE_ENHANCED_VOLUME = 0.9, 0.8
_ENHANCED_US_VOLUME = "1.2.840.10008.5.1.4.1.1.6.2"


class FetalSonoDICOMPlugin(DICOMPlugin):
    def __init__(self) -> None:
        super().__init__()
        self.loadType = "FetalSono ultrasound"
        self.tags.update(
            sopClassUID="0008,0016",
            modality="0008,0060",
            seriesInstanceUID="0020,000E",
            instanceNumber="0020,0013",
            rows="0028,0010",
        )

    def examineForImport(self, file_lists: list[list[str]]) -> list[DICOMLoadable]:
        """Return a loadable for each series. This reads only the database, and needs none of the core's packages."""
        loadables = []
        for series in file_lists:
            if files := sorted(filter(self._is_ultrasound_picture, series), key=self._get_sort_key):
                loadable = _create_loadable(
                    files, self.defaultSeriesNodeName(self._get_tag_value(files[0], "seriesInstanceUID"))
                )
                loadable.tooltip = "Ultrasound at its true scale, with a volume for each pane of a split screen"
                has_volume = any(map(self._is_enhanced_volume, series))
                loadable.selected = True
                loadable.confidence = _CONFIDENCE_BESIDE_ENHANCED_VOLUME if has_volume else _CONFIDENCE
                loadables.append(loadable)
        return loadables

    def load(self, loadable: DICOMLoadable) -> bool:
        if not dependencies.install():
            return False
        from fetalsono.exam import Survey

        logic, opened, failures = FetalSonoLib.FetalSonoLogic(), [], 0
        for file in loadable.files:
            (entry,) = Survey([file]).entries
            name, known = f"{loadable.name} [{self._get_tag_value(file, 'instanceNumber')}]", logic.exam.images
            images = logic.load_entry(entry, name)
            for image in images:
                if image not in known:
                    self.addSeriesInSubjectHierarchy(_create_loadable([file], name), image.volume)
            opened += images
            failures += not images
        if opened:
            logic.load_database_reports(opened)
            logic.exam.views.show(opened[0])
        if failures:
            logging.error("Files that could not be read: %d. The FetalSono module lists the causes.", failures)
        return not failures

    def _is_ultrasound_picture(self, file: str) -> bool:
        has_pixels = bool(self._get_tag_value(file, "rows"))
        return self._get_tag_value(file, "modality") == "US" and has_pixels and not self._is_enhanced_volume(file)

    def _is_enhanced_volume(self, file: str) -> bool:
        return self._get_tag_value(file, "sopClassUID") == _ENHANCED_US_VOLUME

    def _get_sort_key(self, file: str) -> str:
        return self._get_tag_value(file, "instanceNumber").strip().zfill(12)

    def _get_tag_value(self, file: str, tag: str) -> str:
        return slicer.dicomDatabase.fileValue(file, self.tags[tag])


def _create_loadable(files: list[str], name: str) -> DICOMLoadable:
    loadable = DICOMLoadable()
    loadable.files, loadable.name = files, name
    return loadable
