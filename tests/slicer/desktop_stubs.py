"""What only the desktop application has. Qt is real, through PySide; the rest is the least that Slicer's own does."""

import os
import sys
import tempfile
import tomllib
import unittest
from importlib.metadata import version
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pydicom
import slicer
from packaging.requirements import Requirement
from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

MODULE_DIRECTORY = Path(__file__).resolve().parents[2] / "FetalSonoExtension" / "FetalSono"


class App(QtWidgets.QApplication):
    startupCompleted = QtCore.Signal()

    def __init__(self):
        super().__init__([])
        self._temporary = tempfile.TemporaryDirectory()
        self.temporaryPath = self._temporary.name
        self.setOrganizationName("FetalSono tests")
        QtCore.QSettings.setDefaultFormat(QtCore.QSettings.IniFormat)
        QtCore.QSettings.setPath(QtCore.QSettings.IniFormat, QtCore.QSettings.UserScope, self.temporaryPath)

    def layoutManager(self):
        return None


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass

    def resourcePath(self, name):
        return str(MODULE_DIRECTORY / "Resources" / name)


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        pass


class DICOMPlugin:
    def __init__(self):
        self.tags, self.in_hierarchy = {}, []

    def defaultSeriesNodeName(self, series_uid):
        return "1: Unnamed Series"

    def addSeriesInSubjectHierarchy(self, loadable, node):
        self.in_hierarchy.append((loadable.files, node))


class DICOMDatabase:
    def __init__(self, paths):
        self.headers = {str(path): pydicom.dcmread(path, stop_before_pixels=True) for path in paths}

    def fileValue(self, file, tag):
        element = self.headers[file].get(int(tag.replace(",", ""), 16))
        return "" if element is None else str(element.value)

    def seriesForStudy(self, uid):
        return tuple({each.SeriesInstanceUID for each in self.headers.values() if each.StudyInstanceUID == uid})

    def filesForSeries(self, uid):
        return tuple(file for file, header in self.headers.items() if uid == header.SeriesInstanceUID)

    def fileForInstance(self, uid):
        return next((file for file, header in self.headers.items() if header.SOPInstanceUID == uid), "")


def select_loadables(loadables):
    """Of one series, Slicer loads those that tie for the highest confidence."""
    highest = max(loadable.confidence for loadable in loadables)
    return [loadable for loadable in loadables if loadable.confidence == highest]


def load_pyproject_dependencies(path):
    return list(map(Requirement, tomllib.loads(path.read_text())["project"]["dependencies"]))


def pip_check(requirements):
    applicable = (each for each in requirements if not each.marker or each.marker.evaluate())
    return all(version(requirement.name) in requirement.specifier for requirement in applicable)


def pip_ensure(requirements, constraints=None, requester=None, skip_in_testing=True):
    assert pip_check(requirements)


def install():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    sys.path.insert(0, str(MODULE_DIRECTORY))
    parts = (QtCore, QtGui, QtUiTools, QtWidgets)
    _module("qt", **{name: getattr(part, name) for part in parts for name in dir(part) if name.startswith("Q")})
    QtWidgets.QWidget.name = property(lambda widget: widget.objectName())
    _module("DICOMLib", DICOMPlugin=DICOMPlugin, DICOMLoadable=SimpleNamespace)
    bases = (ScriptedLoadableModule, ScriptedLoadableModuleTest, ScriptedLoadableModuleWidget)
    _module("slicer.ScriptedLoadableModule", **{base.__name__: base for base in bases})
    functions = (load_pyproject_dependencies, pip_check, pip_ensure)
    slicer.packaging = _module("slicer.packaging", **{function.__name__: function for function in functions})
    slicer.modules, slicer.app = ModuleType("modules"), App()


def open_module():
    """The module's real widget, in a window as wide as Slicer's side panel."""
    from FetalSono import FetalSonoWidget

    window = QtWidgets.QWidget()
    QtWidgets.QVBoxLayout(window)
    widget = FetalSonoWidget(window)
    widget.setup()
    widget.enter()
    window.resize(560, 860)
    window.show()
    return widget


def _module(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    return module
