"""From a site's own files and labels to training samples."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from fetalsono.anatomy import PROFILE
from fetalsono.inference.bundle import HYGROMA, get_shipped_bundle, read_metadata
from fetalsono.inference.channels import Channels
from fetalsono.label_format import Label, LabelError
from fetalsono.learning.calipers import caliper_samples
from fetalsono.learning.hygroma import NeckNet, TraceNeckd, hygroma_samples, require_positives, with_thresholds
from fetalsono.learning.samples import LoadScand
from fetalsono.learning.training import initialise
from fetalsono.phantom import head_phantom, profile_phantom


def write_profile(directory, seed, nt_mm):
    cv2.imwrite(str(directory / f"{seed}.png"), profile_phantom(seed, nt_mm).pixels)
    return Label(directory / f"{seed}.png", "train", str(seed), (PROFILE,), nuchal_grade=0)


def test_a_split_screen_is_trained_on_by_its_labelled_pane(us_dataset, us_region, save_dicom):
    left, right = head_phantom("transthalamic"), head_phantom("transventricular")
    regions = [us_region((0, 0, 639, 479), (0.3, 0.3)), us_region((640, 0, 1279, 479), (0.1, 0.2))]
    path = save_dicom(us_dataset(np.hstack([left.pixels, right.pixels]), regions))
    label = Label(path, "train", "p", calipers={"aw": right.points_px["aw"] + (640, 0)})
    sample = LoadScand()(*caliper_samples([label]))
    assert np.array_equal(sample["image"][0], right.pixels)
    assert sample["calipers"]["aw"] == pytest.approx(right.points_px["aw"])
    assert sample["spacing_mm"] == pytest.approx((0.1, 0.2))


def test_two_diameters_give_the_skulls_outline_and_one_alone_is_refused(tmp_path):
    bpd, ofd = np.array([[100.0, 60], [100, 140]]), np.array([[50.0, 100], [150, 100]])
    label = Label(tmp_path / "a.png", "train", "p", calipers={"bpd": bpd, "ofd": ofd})
    assert caliper_samples([label])[0]["head"].semi_axes == pytest.approx((50, 40))
    with pytest.raises(LabelError, match="marks only bpd"):
        caliper_samples([replace(label, calipers={"bpd": bpd})])


def test_normals_with_no_traced_neck_are_refused(tmp_path):
    scans = [TraceNeckd()(LoadScand()(sample)) for sample in hygroma_samples([write_profile(tmp_path, 0, 1.5)])]
    with pytest.raises(LabelError, match="no neck could be traced"):
        require_positives(scans)


def test_the_neck_finder_can_be_sent_to_a_worker():
    finder = pickle.loads(pickle.dumps(TraceNeckd(str(get_shipped_bundle(HYGROMA))))).finder
    assert len(finder.run(np.zeros(finder.size, np.float32))) == len(finder.channels.names)


def test_misfiled_and_unreadable_normals_do_not_spoil_the_threshold(tmp_path, caplog):
    metadata = read_metadata(get_shipped_bundle(HYGROMA))
    weights = str(get_shipped_bundle(HYGROMA) / "models/model.pt")
    network = initialise(NeckNet(Channels.from_metadata(metadata)), torch.device("cpu"), weights)
    normal, hygroma = write_profile(tmp_path, 0, 1.2), write_profile(tmp_path, 1, 7)
    labels = [normal] * 28 + [hygroma] * 2 + [replace(normal, image=tmp_path / "gone.png")]
    settings = with_thresholds(network, metadata, labels)["fetalsono"]
    assert (settings["thresholds"]["hygroma"], settings["threshold_normals"]) == (0.5, 30)
    assert "gone.png" in caplog.text
