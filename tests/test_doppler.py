import cv2
import numpy as np
import pytest

import fetalsono
from fetalsono.inference.doppler import DOPPLER_REASON
from fetalsono.phantom import head_phantom, profile_phantom

PHANTOM = head_phantom("transcerebellar", 11)
RED, DARK_BLUE, ORANGE = (220, 30, 20), (0, 0, 130), (255, 150, 0)


def apply_tint(grey, exponents=(1, 1, 1)):
    return (255 * (grey[..., np.newaxis] / 255) ** np.array(exponents)).astype(np.uint8)


def measure_jpeg(rgb, spacing_mm):
    stream = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    (finding,) = fetalsono.measure(cv2.imdecode(stream, cv2.IMREAD_COLOR), spacing=spacing_mm)
    return finding


@pytest.mark.parametrize("spacing_mm", [PHANTOM.spacing_mm, None])
@pytest.mark.parametrize(
    ("exponents", "colour"),
    [((1, 1, 1), RED), ((1, 1, 1), DARK_BLUE), ((1, 1, 1), ORANGE), ((0.7, 1, 1.6), RED), ((1.6, 1, 0.7), ORANGE)],
)
def test_only_the_caliper_whose_edge_is_under_doppler_is_withheld(exponents, colour, spacing_mm):
    end = PHANTOM.points_px["tcd"][0].astype(int).tolist()
    finding = measure_jpeg(cv2.circle(apply_tint(PHANTOM.pixels, exponents), end, 10, colour, -1), spacing_mm)
    assert set(finding.measurements) == {"cms", "nft"}


@pytest.mark.parametrize(
    ("phantom", "name"), [(head_phantom("transthalamic", 11), "bpd"), (profile_phantom(18, 2), "nt")]
)
def test_the_skull_and_the_translucency_are_withheld_under_doppler(phantom, name):
    end = phantom.points_px[name][0].astype(int).tolist()
    finding = measure_jpeg(cv2.circle(apply_tint(phantom.pixels), end, 6, RED, -1), phantom.spacing_mm)
    assert finding.withheld[name] == DOPPLER_REASON


@pytest.mark.parametrize("exponents", [(1, 1, 1), (0.7, 1, 1.6), (1.6, 1, 0.7)])
def test_a_tint_coloured_calipers_and_distant_flow_withhold_nothing(exponents):
    rgb = cv2.circle(apply_tint(PHANTOM.pixels, exponents), (320, 60), 25, RED, -1)
    for end in np.vstack(list(PHANTOM.points_px.values())).astype(int).tolist():
        cv2.drawMarker(rgb, end, (255, 255, 0), cv2.MARKER_CROSS, 11)
    assert measure_jpeg(rgb, PHANTOM.spacing_mm).withheld == {}
