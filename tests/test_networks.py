import numpy as np
import onnxruntime
import pytest
import torch
from monai.visualize import GradCAM

from fetalsono.inference.bundle import CALIPERS, HYGROMA, Bundle, get_shipped_bundle, read_metadata
from fetalsono.inference.channels import Channels
from fetalsono.inference.preprocessing import compute_full_image_affine, normalise, resample
from fetalsono.learning.calipers import CaliperLoss, CaliperNet, CaliperTargetsd
from fetalsono.learning.graphs import export_main_graph
from fetalsono.learning.hygroma import DenseNetScreen, NeckNet
from fetalsono.learning.samples import LoadScand, create_phantom_sample, resample_sample
from fetalsono.phantom import head_phantom, profile_phantom

SIZE = (192, 288)


@pytest.fixture(scope="module")
def hygroma_input():
    pixels = profile_phantom(0, nt_mm=6).pixels
    return normalise(resample(pixels, compute_full_image_affine(pixels, None, SIZE), SIZE))


def compute_monai_grad_cam(network, layer, pixels):
    """MONAI's own Grad-CAM, by autograd, of the hygroma score."""

    class Score(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, image):
            return self.network(image)[:, :1, 0, 0]

    cam = GradCAM(Score().eval(), f"network.{layer}").compute_map(torch.from_numpy(pixels)[None, None], class_idx=0)
    return cam[0, 0].detach().numpy()


def test_the_shipped_onnx_heat_map_is_autograds_grad_cam(hygroma_input):
    bundle = Bundle.open(get_shipped_bundle(HYGROMA))
    network = NeckNet(bundle.channels)
    network.load_state_dict(torch.load(get_shipped_bundle(HYGROMA) / "models/model.pt", weights_only=True))
    actual = bundle.run(hygroma_input)[bundle.channels["map/gradcam"]]
    expected = compute_monai_grad_cam(network, "pyramid", hygroma_input)
    assert actual / actual.max() == pytest.approx(expected / expected.max(), abs=1e-3)


@pytest.mark.slow
def test_densenets_onnx_heat_map_is_autograds_grad_cam(hygroma_input):
    torch.manual_seed(1)
    network = DenseNetScreen(Channels(["score/hygroma", "map/gradcam"])).half().float().eval()
    session = onnxruntime.InferenceSession(export_main_graph(network, SIZE).SerializeToString())
    actual = session.run(None, {"image": hygroma_input[None, None]})[0][0, 1]
    expected = compute_monai_grad_cam(network, "rectified", hygroma_input)
    assert actual.max() > 0
    assert actual / actual.max() == pytest.approx(expected / expected.max(), abs=1e-3)


@pytest.mark.parametrize(
    ("plane", "labelled_names", "unlabelled_names"),
    [
        ("transcerebellar", ["point/tcd/0", "line/cms", "plane/other"], ["mask/skull", "point/nft/0", "line/aw"]),
        ("transthalamic", ["mask/skull", "point/fl/0"], ["mask/fluid", "line/nft"]),
    ],
)
def test_labels_that_an_image_lacks_give_no_gradient(plane, labelled_names, unlabelled_names):
    """A plane's label is also one of the absence of other planes' calipers."""
    channels = Channels.from_metadata(read_metadata(get_shipped_bundle(CALIPERS)))
    sample = LoadScand()(create_phantom_sample(head_phantom(plane)))
    sample["calipers"].pop("nft", None)
    targets = CaliperTargetsd(channels)(
        resample_sample(sample, compute_full_image_affine(sample["image"][0], None, SIZE), SIZE)
    )
    output = torch.zeros(1, len(channels.names), 48, 72, requires_grad=True)
    CaliperLoss(channels)(output, {key: torch.from_numpy(value)[None] for key, value in targets.items()}).backward()
    names_with_gradient = np.array(channels.names)[output.grad[0].flatten(1).any(1)]
    assert set(labelled_names) <= set(names_with_gradient)
    assert not set(unlabelled_names) & set(names_with_gradient)


def test_exporting_the_same_weights_with_their_ranges_gives_the_same_outputs():
    metadata, directory = read_metadata(get_shipped_bundle(CALIPERS)), get_shipped_bundle(CALIPERS) / "models"
    network = CaliperNet(Channels.from_metadata(metadata)).eval()
    network.load_state_dict(torch.load(directory / "model.pt"))
    image = normalise(head_phantom("transventricular").pixels[::2, ::2][24:216, 16:304])[None, None]
    graph = export_main_graph(network, (192, 288), [np.zeros_like(image)], directory / "model.onnx")
    (actual,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"image": image})
    assert np.abs(actual[0] - Bundle.open(directory.parent).run(image[0, 0])).max() < 0.01
