import numpy as np

import minidl as dl


class Holder(dl.Layer):
    def __init__(self, width):
        self.gain = dl.Parameter(np.ones(width, np.float32))
        self.blocks = [dl.Affine(1, 1), {"norm": (dl.BatchNorm(1),)}]
        self.count = dl.Buffer(np.array(0))
        self.blocks[0].parent = self


def test_members_are_found_and_named():
    layer = Holder(3)
    norm = [f"blocks.1.norm.0.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    assert list(layer.state_dict()) == ["gain", "blocks.0.weight", "blocks.0.bias", *norm, "count"]
    assert len(layer.parameters()) == 5
    assert repr(layer) == "Holder(...)"
    assert layer.astype(np.float64).count.value.dtype == np.int64
