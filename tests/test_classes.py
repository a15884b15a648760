"""Labels meet a net's outputs by name."""

import copy
from functools import partial

import numpy as np
import pytest
from helpers import same_state, small_data, small_net
from pretrained import two_layers

import minidl as dl
from minidl.data import Dataset

DATA = small_data(90)


REST = DATA[DATA.y > 0]


ALONE = Dataset(REST.x, 2 - REST.y, ["bottom", "middle"])  # as it would be read on its own


def train(net, data, *args, epochs=1):
    dl.seed(0)
    return dl.fit(net, dl.Adam(net.parameters(), 0.01), data, *args, epochs=epochs, batch_size=15, progress=False)


@pytest.fixture
def net():
    net = small_net()
    train(net, DATA, epochs=5)
    return net


def test_evaluate(net):
    assert (
        dl.evaluate(net, ALONE)
        == dl.evaluate(net, Dataset(ALONE.x, ALONE.y, ["Bottom", "MIDDLE"]))
        == dl.evaluate(net, REST)
    )
    assert Dataset(REST.x, None, ALONE.classes).numbered_as(net.classes).y is None
    for names in ["bottom", "left"], ["left", "right"], ["haut", "milieu", "bas"]:
        with pytest.raises(ValueError, match="none of the net's classes"):
            dl.evaluate(net, Dataset(ALONE.x, ALONE.y, names))
    assert dl.evaluate(net, Dataset(DATA.x, DATA.y, range(3))) == (score := dl.evaluate(net, DATA))
    with pytest.raises(ValueError, match="none of the net's classes"):
        train(net, DATA, Dataset(DATA.x, DATA.y, ["haut", "milieu", "bas"]))
    net.classes = ["0", "1", "2"]
    assert dl.evaluate(net, DATA) == score


@pytest.mark.parametrize("one_hot", [False, True])
def test_one_more_epoch_on_some_of_the_classes(one_hot, net, device):
    twin, alone = (
        copy.deepcopy(net).to(device),
        Dataset(ALONE.x, np.eye(2)[ALONE.y], ALONE.classes) if one_hot else ALONE,
    )
    (record,) = train(net.to(device), alone.to(device), DATA)
    train(twin, Dataset(REST.x, np.eye(3)[REST.y], REST.classes) if one_hot else REST)
    assert net.classes == DATA.classes and record.val_accuracy > 0.9 and same_state(net.state_dict(), twin.state_dict())


def test_the_names_follow_the_head(net, tmp_path):
    dl.save(net, tmp_path / "net")
    for source in net, dl.load(tmp_path / "net"):
        tuned = dl.Sequential(dl.Frozen(source[:-1]), source[-1])
        assert dl.evaluate(tuned, ALONE).accuracy > 0.9
        train(tuned, ALONE)
        assert tuned.classes == DATA.classes and dl.evaluate(tuned, DATA).accuracy > 0.9


@pytest.mark.parametrize("names", [["bottom", "middle"], ["bottom", "middle", "left"], ["a", "middle", "top", "z"]])
def test_a_new_head_takes_the_datas_classes(names, net):
    net.layers[-1] = dl.Affine(36, len(names))
    data = Dataset(DATA.x, DATA.y % len(names), names)
    train(net, data)
    assert net.classes == names


def test_wholly_other_names_take_the_outputs_over(net):
    train(net, Dataset(ALONE.x, ALONE.y, ["low", "high"]))
    assert net.classes == ["low", "high"]


def test_a_new_class_needs_a_spare_output(net):
    data, before = Dataset(DATA.x, DATA.y, ["left", "middle", "top"]), net.state_dict()
    with pytest.raises(ValueError, match=r"none is left for \['left'\]"):
        train(net, data)
    assert net.classes == DATA.classes and same_state(net.state_dict(), before)
    net.classes = None
    train(net, data)
    assert net.classes == data.classes
    net.layers[-1] = dl.Affine(36, 5)
    train(net, ALONE)
    train(net, DATA)
    assert net.classes == ["bottom", "middle", "top"]


def test_a_refused_call_renames_nothing(net):
    with pytest.raises(ValueError, match="labels must be"):
        train(net, Dataset(DATA.x, DATA.y + 1, list("abcd")))
    assert net.classes == DATA.classes


def test_maps_of_classes_are_renumbered_too():
    maps = Dataset(np.zeros((1, 1, 2, 2)), [[[0, 1], [255, 1]]], ["road", "sky"])
    assert maps.numbered_as(["car", "sky", "road"]).y.tolist() == [[[2, 1], [255, 1]]]


def test_names_that_were_set_by_hand_count_too(net):
    twin = small_net()
    twin.load_state_dict(net.state_dict())
    twin.classes = list(DATA.classes)
    with pytest.raises(ValueError, match="none is left"):
        train(twin, Dataset(DATA.x, DATA.y, ["left", "middle", "top"]))
    train(twin, ALONE)
    assert dl.evaluate(twin, DATA).accuracy > 0.9


def test_samples_of_only_a_new_class_renumber_nothing():
    net = small_net()
    train(net, ALONE)
    train(net, DATA[DATA.y == 0])
    assert net.classes == ["bottom", "middle", "top"]


BACKWARDS = Dataset(DATA.x, 2 - DATA.y, DATA.classes[::-1])


WEIGHTS = np.array([1.0, 2, 9])


def recall_of_first(outputs, labels):
    return np.mean(dl.softmax(outputs)[labels == 0, 0])


def mean_confidence(outputs, labels):
    return np.mean(dl.softmax(outputs)[np.arange(len(labels)), labels])


@pytest.mark.parametrize(
    "options",
    [
        {"loss": partial(dl.softmax_loss, weights=WEIGHTS)},
        {"loss": partial(dl.softmax_loss, ignore=0)},
        {"loss": lambda y, labels: dl.softmax_loss(y, labels, weights=WEIGHTS)},
        {"metric": recall_of_first},
    ],
)
def test_what_goes_by_class_number_is_refused_for_renumbered_data(options, net):
    with pytest.raises(ValueError, match=r"numbered_as\(net.classes\)"):
        dl.evaluate(net, BACKWARDS, **options)
    with pytest.raises(ValueError, match=r"numbered_as\(net.classes\)"):
        dl.fit(net, dl.SGD(net.parameters(), 0), BACKWARDS, epochs=1, progress=False, **options)
    assert dl.evaluate(net, BACKWARDS.numbered_as(net.classes), **options) == dl.evaluate(net, DATA, **options)


def test_what_treats_all_classes_alike_still_follows_the_names(net, device):
    options = {"loss": lambda y, labels: dl.softmax_loss(y, labels, label_smoothing=0.1), "metric": mean_confidence}
    found, expected = (dl.evaluate(net.to(device), data, **options) for data in (BACKWARDS, DATA))
    assert (found, found.metric) == (expected, expected.metric)
    net[-1].load_state_dict({"weight": np.zeros((3, 36)), "bias": np.zeros(3)})  # all outputs tie
    assert dl.evaluate(net, BACKWARDS[:4], metric=lambda y, labels: np.mean(y.argmax(axis=1) == labels)).metric == 0.5
    weighted = partial(dl.softmax_loss, weights=WEIGHTS)  # three weights cannot be meant for two classes
    assert dl.evaluate(net, ALONE, loss=weighted) == dl.evaluate(net, REST, loss=weighted)


def test_soft_labels_that_cannot_follow_their_names_are_refused():
    with pytest.raises(ValueError, match="cannot renumber"):
        Dataset(DATA.x[:2], [[0.9], [0.1]], ["no", "yes"]).numbered_as(["yes", "no"])
    with pytest.raises(ValueError, match="cannot renumber"):  # as many steps as classes, or votes
        Dataset(DATA.x[:1], [[2, 0, 1]], ["a", "b", "c"]).numbered_as(["b", "a", "c"])


def test_a_loss_with_side_effects_trains_as_on_data_that_needs_no_renumbering(net):
    def trained(data):
        def loss(y, labels):
            twin[0].weight.grad += twin[0].weight.value
            return dl.softmax_loss(y * dl.rng().uniform(0.9, 1), labels)

        dl.seed(0)
        twin = copy.deepcopy(net)
        dl.fit(twin, dl.SGD(twin.parameters(), 0.1), data, epochs=2, loss=loss, progress=False)
        return twin.state_dict()

    assert same_state(trained(BACKWARDS), trained(DATA))


def test_one_positive_weight_goes_by_class_only_if_one_output_scores_both():
    loss, x, net = partial(dl.sigmoid_loss, positive_weight=3), np.float32([[1, -2]]), dl.Sequential()
    net.classes = ["b", "a"]
    assert dl.evaluate(net, Dataset(x, [[0, 1]], ["a", "b"]), loss=loss).accuracy == 1
    with pytest.raises(ValueError, match="numbered_as"):
        dl.evaluate(net, Dataset(x[:, :1], [[1]], ["a", "b"]), loss=loss)


def test_a_new_head_loses_the_old_names(tmp_path):
    dl.save(two_layers(), tmp_path / "f", classes=list("abc"))
    (net := dl.load(tmp_path / "f"))["fc"] = dl.Affine(4, 3)
    dl.save(net, tmp_path / "f")
    dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(np.ones((2, 2)), [0, 1]), epochs=1, progress=False)
    assert dl.load(tmp_path / "f").classes is None and net.classes is None
    with pytest.warns(UserWarning, match="None for 3 .* only 1"):
        dl.load(tmp_path / "f", into=net, rename={"fc.bias": "fc.bias"}.get)
