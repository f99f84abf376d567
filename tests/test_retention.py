import copy

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle, input_size, read_metadata
from fetalsono.inference.channels import Channels
from fetalsono.inference.decoding import FLUID_TOP_CELLS
from fetalsono.learning.calipers import CaliperLoss, CaliperNet, CaliperTargetsd
from fetalsono.learning.retention import RetainingLoss, hold_statistics
from fetalsono.learning.samples import LoadScand, RandWholeViewd, create_phantom_sample
from fetalsono.learning.training import initialise
from fetalsono.learning.transforms import Pose
from fetalsono.phantom import head_phantom

METADATA = read_metadata(get_shipped_bundle(CALIPERS))
CHANNELS = Channels.from_metadata(METADATA)


class ConstantNetwork(torch.nn.Module):
    def forward(self, image):
        return torch.full((1, len(CHANNELS.names), 48, 72), -5.0)


@pytest.fixture
def network():
    return initialise(CaliperNet(CHANNELS), torch.device("cpu"), str(get_shipped_bundle(CALIPERS) / "models/model.pt"))


@pytest.fixture
def batch():
    """A transcerebellar phantom on which only `tcd` is labelled, and not its plane."""
    sample = LoadScand()(create_phantom_sample(head_phantom("transcerebellar")))
    sample |= {"calipers": {"tcd": sample["calipers"]["tcd"]}, "planes": ()}
    view = RandWholeViewd(input_size(METADATA), Pose(mirror=0))
    return default_collate([CaliperTargetsd(CHANNELS)(view(sample))])


def test_only_unlabelled_outputs_are_held_to_the_initial_network(batch):
    loss = CaliperLoss(CHANNELS)
    retaining = RetainingLoss(loss, ConstantNetwork(), 1)
    initial = ConstantNetwork()(batch["image"])
    assert abs(retaining(initial, batch) - loss(initial, batch)) < 1e-4
    free_names = set()
    for index, name in enumerate(CHANNELS.names):
        output = initial.clone()
        output[:, index, :8, :8] = 30
        if retaining(output, batch) - loss(output, batch) < 0.01:
            free_names.add(name)
    assert free_names == {"point/tcd/0", "point/tcd/1", "line/tcd"}


def test_the_brain_screens_score_is_held_although_it_comes_from_few_cells(batch):
    loss, output = CaliperLoss(CHANNELS), ConstantNetwork()(None)
    output[0, CHANNELS["mask/fluid"], 0, :FLUID_TOP_CELLS] = 0
    # The divergence of a probability of 0.5 from one of 0.007 is 0.65.
    assert RetainingLoss(loss, ConstantNetwork(), 1)(output, batch) - loss(output, batch) > 0.65


def test_fine_tuning_leaves_the_batch_statistics_alone(network, batch):
    before = copy.deepcopy(dict(network.named_buffers()))
    hold_statistics(network).train()(batch["image"])
    assert all(np.array_equal(before[name], buffer) for name, buffer in network.named_buffers())
