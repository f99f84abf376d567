import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings
from pydicom import Dataset, uid

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.phantom import head_phantom, profile_phantom

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real scans are not in ../shared/data, beside the checkout")
    return path


@pytest.fixture(scope="session")
def shared_faults(shared_data):
    return shared_data.parent / "faults"


@pytest.fixture(scope="session", autouse=True)
def site_secret_file(tmp_path_factory):
    """Keeps the site secret that tests create out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FETALSONO_SECRET_FILE", str(tmp_path_factory.mktemp("site") / "secret"))
        yield


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Twelve phantoms of every plane, with a labels.jsonl."""
    folder, lines = tmp_path_factory.mktemp("labelled"), []
    for seed in range(12):
        phantom = head_phantom(BRAIN_PLANES[seed % 4], seed) if seed % 4 < 3 else profile_phantom(seed)
        cv2.imwrite(str(folder / f"{seed}.png"), phantom.pixels)
        calipers = {name: ends.tolist() for name, ends in phantom.points_px.items() if name in ("tcd", "cms", "aw")}
        line = {"image": f"{seed}.png", "plane": phantom.plane, "spacing_mm": phantom.spacing_mm, "calipers": calipers}
        lines.append(line | {"split": "train" if seed < 8 else "test", "nuchal_grade": 0})
    (folder / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder


@pytest.fixture
def speckle():
    """A 120 x 160 grey image that spans 0 to 255 and has no symmetry."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((120, 160)), (0, 0), 2)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


@pytest.fixture(scope="session")
def us_region():
    """Makes an item of SequenceOfUltrasoundRegions: by default 2D tissue, in centimetres."""

    def make(bounds, spacing_mm=(0.2, 0.2), spatial_format=1, data_type=1, units=(3, 3)):
        item = Dataset()
        item.RegionSpatialFormat, item.RegionDataType = spatial_format, data_type
        item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = bounds
        item.PhysicalUnitsXDirection, item.PhysicalUnitsYDirection = units
        item.PhysicalDeltaX, item.PhysicalDeltaY = (mm / 10 for mm in spacing_mm)
        return item

    return make


@pytest.fixture(scope="session")
def us_dataset():
    """Makes an uncompressed ultrasound data set. Keyword arguments are DICOM elements."""

    def make(pixels, regions=(), photometric="MONOCHROME2", **elements):
        dataset = Dataset()
        dataset.SOPClassUID, dataset.Modality = uid.UltrasoundImageStorage, "US"
        dataset.StudyInstanceUID, dataset.SOPInstanceUID = "2.25.1", "2.25.7"
        dataset.PatientName, dataset.PatientID = "Roe^Jane", "MRN4711"
        dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
        if regions:
            dataset.SequenceOfUltrasoundRegions = list(regions)
        dataset.update(elements)
        return dataset

    return make


@pytest.fixture
def save_dicom(tmp_path):
    """Saves a data set under `tmp_path`, by default with no extension, as scanners do."""

    def save(dataset, name="IM_0001"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return save
