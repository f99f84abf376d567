import sys

import pytest
from hypothesis import settings

import desktop_stubs
from application import Application

settings.register_profile("slicer", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("slicer")
desktop_stubs.install()

from FetalSonoLib import FetalSonoLogic  # noqa: E402


@pytest.fixture(scope="session")
def application():
    return Application()


@pytest.fixture(scope="session", autouse=True)
def site_secret(tmp_path_factory):
    """The annotation server would otherwise create one in the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FETALSONO_SECRET_FILE", str(tmp_path_factory.mktemp("site") / "secret"))
        yield


@pytest.fixture(autouse=True)
def app(application, monkeypatch):
    """An empty scene. VTK and Qt swallow what a callback raises, so here that fails the test."""
    raised = []
    monkeypatch.setattr(sys, "excepthook", lambda _kind, error, _traceback: raised.append(error))
    yield application
    application.scene.Clear()
    application.red.resize()
    if raised:
        raise raised[0]


@pytest.fixture
def logic():
    return FetalSonoLogic()


@pytest.fixture
def save_dicom(tmp_path):
    def save(dataset, name="IM_0001"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        dataset.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return save


@pytest.fixture
def measure_dataset(logic, save_dicom):
    """Saves a data set, loads it and measures it, and gives its image."""

    def measure(dataset, name="IM_0001"):
        volume = logic.load(save_dicom(dataset, name))
        logic.measure(volume)
        return logic.exam.find_image(volume)

    return measure
