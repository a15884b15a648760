"""What a term's assignments need: lookups, maps of classes, early stopping, paired augmentation and text labels."""

import functools
import pickle

import numpy as np
import pytest
from helpers import both_passes, close, normal, same_state, small_data, small_net

import minidl as dl

QUIET = {"progress": False}


@pytest.mark.parametrize(
    "mode, padded, dx",
    [
        ("zeros", [0, 0, 1, 2, 3, 0], [1, 1, 1]),
        ("reflect", [3, 2, 1, 2, 3, 2], [1, 3, 2]),
        ("replicate", [1, 1, 1, 2, 3, 3], [3, 1, 2]),
        ("circular", [2, 3, 1, 2, 3, 1], [2, 2, 2]),
    ],
)
def test_pad(mode, padded, dx, device):
    found = both_passes(dl.Pad([(2, 1)], mode), np.array([[[1.0, 2, 3]]]), device=device)
    assert [array.ravel().tolist() for array in found] == [padded, dx]


def test_conv_transpose_stamps_its_kernel(device):
    layer = dl.ConvTranspose(1, 1, (3,), stride=2, output_padding=1)
    layer.load_state_dict({"weight": [[[1, 2, 3]]], "bias": [0.5]})
    y, dx = both_passes(layer, np.array([[[1.0, 10]]]), device=device)
    assert (y.ravel().tolist(), dx.ravel().tolist()) == ([1.5, 2.5, 13.5, 20.5, 30.5, 0.5], [6, 6])


def test_worked_values():
    close(dl.GELU()(np.array([[-50, -1, 0, 1, 1e30]]))[0, :4], [0, -0.15865525, 0, 0.84134475])
    close(dl.LayerNorm(2, axis=1, eps=0)(np.array([[[1.0, 9], [3, 5]]])), [[[-1, 1], [1, -1]]])
    close(dl.sigmoid_loss(np.array([[0.0, 1e4]]), [[1, 0]], positive_weight=3)[0], (3 * np.log(2) + 1e4) / 2)
    loss, gradient = dl.sigmoid_loss(np.array([[np.inf, -np.inf]]), [[1, 0]])
    assert loss == 0 and not gradient.any()
    close(dl.l1_loss(np.array([1.0, 5]), np.array([2, 2]))[1], [-0.5, 0.5])
    loss, gradient = dl.softmax_loss(np.zeros((3, 2)), [0, 1, 9], weights=[1, 3], ignore=9)
    close(loss, np.log(2))
    close(gradient, [[-1 / 8, 1 / 8], [3 / 8, -3 / 8], [0, 0]])
    assert dl.softmax_loss(np.ones((1, 2)), [9], ignore=9)[0] == 0
    assert dl.softmax_loss(np.ones((1, 2)), [0], weights=[0, 1], label_smoothing=0.1)[0] == 0


@pytest.mark.parametrize("size", [(8, 6), (7, 9)])
def test_from_spectrum_undoes_to_spectrum_and_smooths(size):
    x = normal(2, 3, *size, dtype=float)
    close(dl.Sequential(dl.ToSpectrum(), dl.FromSpectrum(size))(x), x, 1e-12)
    low = (abs(np.fft.fftfreq(size[0]) * size[0])[:, None] < 1.5) & (np.arange(size[1] // 2 + 1) < 2)
    smooth = dl.Sequential(dl.ToSpectrum(), dl.SpectralPool((3, 2)), dl.FromSpectrum(size))
    close(smooth(x), np.fft.irfft2(np.fft.rfft2(x) * low, size), 1e-12)


def test_named_layers(prepare):
    net = prepare(dl.Sequential(dl.ReLU(), fc=dl.Affine(2, 3), head=dl.Affine(3, 1)))
    assert list(net.state_dict()) == ["fc.weight", "fc.bias", "head.weight", "head.bias"] and net["fc"] is net[1]
    assert list(net[2:].state_dict()) == ["head.weight", "head.bias"]
    net["head"] = net[0] = dl.Tanh()
    assert net(normal(1, 2)).shape == (1, 3)
    with pytest.raises(ValueError, match="layer fc, Affine"):
        net(normal(1, 5))
    with pytest.raises(KeyError, match="only 0, fc, head"):
        net["tail"]


def test_names_cannot_come_apart_from_their_layers():
    net = dl.Sequential(body=dl.Affine(2, 2), head=dl.Affine(2, 1))
    net.names = net.labels = net.named = ["cat"]
    assert "head" in net and list(net.state_dict())[-1] == "head.bias" and "head=Affine(2, 1)" in repr(net)
    with pytest.raises(AttributeError, match=r'net\["head"\] = '):
        net.head = dl.Affine(2, 7)
    net.layers.append(dl.Tanh())
    with pytest.raises(ValueError, match="cannot grow"):
        net.state_dict()


def test_whole_numbers_stay_whole(device, tmp_path):
    ids = np.random.default_rng(0).integers(6, size=(64, 3))
    data = dl.Dataset(ids, ids[:, 0] % 2)
    net = dl.Sequential(dl.Embedding(6, 4), dl.Flatten(), dl.Affine(12, 2)).to(device)
    assert dl.gradcheck(net, dl.to_device(ids[:4], device)).notes == (
        "the input is whole numbers, and has no gradient",
    )
    dl.fit(net, dl.Adam(net.parameters(), 0.1), data, epochs=20, **QUIET)
    dl.save(net, tmp_path / "net")
    assert np.array_equal(dl.predict(dl.load(tmp_path / "net"), ids).argmax(axis=1), data.y)
    assert "(3, 4)" in net.summary((3,)) and "(3, 4)" in dl.compile(net).summary((3,))
    assert dl.Dataset(np.array([[2**24 + 1]])).x.item() == 2**24 + 1
    for wrong in 6, -1:
        with pytest.raises((ValueError, FloatingPointError), match=r"from 0 to 5|NaN"):
            dl.fit(net, dl.Adam(net.parameters()), dl.Dataset([[0, 0, wrong]], [0]), epochs=1, **QUIET)


def test_a_forgotten_return_is_not_taken_for_a_lookup(prepare):
    forgetful = dl.ReLU()
    forgetful.backward = lambda dy, cache: None
    net = prepare(dl.Sequential(dl.Affine(2, 2), forgetful))
    for method in net.backward, net.backward_params:
        with pytest.raises(TypeError, match="returned None"):
            method(*net.forward(normal(1, 2)))


def test_accuracy_by_pixel_and_by_label_whatever_the_batch(device):
    logits, labels = normal(7, 3, 5), np.random.default_rng(0).integers(-1, 3, (7, 5))
    net, loss = dl.Sequential(), functools.partial(dl.softmax_loss, ignore=-1, weights=[1, 5, 2])
    for size in 2, 7:
        score = dl.evaluate(net, dl.Dataset(logits, labels).to(device), loss=loss, batch_size=size)
        assert score == pytest.approx(
            (float(loss(logits, labels)[0]), (logits.argmax(1) == labels)[labels >= 0].mean())
        )
    data = dl.Dataset(np.array([[1.0, -1], [2, 3]]), [[1, 0], [0, 1]])
    assert [dl.evaluate(net, data, loss=loss).accuracy for loss in (dl.sigmoid_loss, dl.l1_loss)] == [0.75, None]


def test_a_metric_sees_all_samples_at_once():
    data = dl.Dataset(np.arange(5.0)[:, None], np.zeros((5, 1)))
    score = dl.evaluate(dl.Sequential(), data, loss=dl.l1_loss, metric=lambda y, t: np.median(y**2 - t), batch_size=2)
    assert (score.metric, str(score)) == (4, "loss 2.0000, metric 4") and pickle.loads(pickle.dumps(score)).metric == 4


def noisy(x, y):
    return dl.data.RandomAffine(shift=1, flip=True)(x), dl.rng().permutation(y)


def full_run(path, epochs, pause=None):
    def on_epoch(record):
        states.append(net.state_dict())
        optimizer.groups[0]["lr"] *= 0.9
        if record.epoch == pause:
            raise KeyboardInterrupt

    dl.seed(0)
    net, states = small_net(), []
    groups = [{"params": net[0].parameters(), "lr": 0.05}, {"params": net[1:].parameters(), "weight_decay": 0}]
    optimizer = dl.AdamW(groups, 0.05, clip=1)
    options = {"augment": noisy, "metric": lambda y, t: y.std(), "on_epoch": on_epoch, "checkpoint": path, **QUIET}
    records = dl.fit(net, optimizer, small_data(), small_data(12), epochs=epochs, patience=3, batch_size=16, **options)
    return net, [(r.loss, r.val_loss, r.metric, r.val_metric) for r in records], states


def test_early_stopping_restores_the_best_and_survives_a_resume(tmp_path):
    net, records, states = full_run(tmp_path / "whole", 40)
    best = int(np.argmin([val_loss for _, val_loss, *_ in records]))
    assert len(records) == best + 4 < 40 and same_state(net.state_dict(), states[best])
    assert same_state(dl.load(tmp_path / "whole").state_dict(), states[best])
    full_run(tmp_path / "parts", best + 2)  # which ends with the best weights, and not the latest
    for _ in range(2):
        again, its_records, _ = full_run(tmp_path / "parts", 40)
        assert its_records == records and same_state(again.state_dict(), net.state_dict())
    with pytest.raises(ValueError, match="different"):
        dl.fit(net, dl.AdamW(net.parameters()), small_data(), epochs=40, checkpoint=tmp_path / "parts")


@pytest.mark.parametrize(
    "flip, axes", [(True, [(), (3,)]), ("vertical", [(), (2,)]), ("both", [(), (2,), (3,), (2, 3)])]
)
def test_flips_move_both_alike(flip, axes, device):
    x = normal(40, 1, 4, 5)
    pair = dl.data.RandomAffine(flip=flip)(dl.to_device(x, device), dl.to_device((x[:, 0] > 0).astype(int), device))
    moved, classes = map(dl.to_numpy, pair)
    ways = np.array([np.isclose(moved, np.flip(x, each), atol=1e-6).all(axis=(1, 2, 3)) for each in axes])
    assert ways.any(axis=0).all() and ways.any(axis=1).all() and np.array_equal(classes, moved[:, 0] > 0)


def test_a_checkpoint_tells_one_watch_from_another(tmp_path):
    fit_briefly(patience=1, watch=lambda record: record.loss, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="watch was"):
        fit_briefly(patience=1, watch=lambda record: -record.accuracy, checkpoint=tmp_path / "run")


def test_text_labels_and_shares():
    labels = ["rare"] * 4 + ["common"] * 95 + ["lone"]
    data = dl.Dataset(normal(100, 2), labels)
    assert data.classes == ["common", "lone", "rare"] and [data.classes[i] for i in data.y] == labels
    assert dl.Dataset(normal(2, 2), np.array(["b", "a"], object), ["b", "c", "a"]).y.tolist() == [0, 2]
    for seed in range(5):
        train, held_out = data.split(0.2, seed, stratify=True)
        assert (np.bincount(train.y).tolist(), np.bincount(held_out.y).tolist()) == ([76, 1, 3], [19, 0, 1])


def fit_briefly(**options):
    dl.fit(net := small_net(), dl.Adam(net.parameters()), small_data(), epochs=1, **QUIET, **options)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dl.mse_loss(normal(3, 1), normal(3)), r"y\[:, None\]"),
        (lambda: dl.sigmoid_loss(normal(3, 1), [[2], [0], [1]]), "from 0 to 1, got 2"),
        (lambda: dl.softmax_loss(normal(1, 3), [0], weights=[1, 1]), r"of shape \(3,\)"),
        (lambda: dl.Conv(1, 1, 3, padding=(1, 0, 1, 0)), "put a Pad layer"),
        (lambda: dl.Conv(1, 1, (3,), padding=(2, 0)), "put a Pad layer"),
        (lambda: dl.Conv(1, 1, 3, padding=[(2, 0), (0, 0)]), "put a Pad layer"),
        (lambda: dl.Pad((2, 0)), r"as in \[\(2, 0\)\]"),
        (lambda: dl.Conv(1, 1, 3)(normal(1, 1, 9)), r"kernel_size=\(3,\)"),
        (lambda: dl.ToSpectrum()(normal(1, 1, 9)), "image of one row"),
        (lambda: dl.ConvTranspose(1, 1, 3, output_padding=1), "less than the stride"),
        (lambda: dl.Concat(dl.Sequential(), dl.MaxPool(2))(normal(1, 1, 4, 4)), r"\(1, 1, 4, 4\), \(1, 1, 2, 2\)"),
        (lambda: dl.Embedding(3, 2)(normal(2, 2)), "whole numbers"),
        (lambda: dl.Adam([{"params": small_net().parameters(), "weight_decay": 1}]), r"may have \['lr'\]"),
        (lambda: dl.Dataset(normal(2, 1), ["a", None]), "all numbers or all text"),
        (lambda: dl.Dataset(normal(1, 1), ["a"], ["b"]), "not one of the classes"),
        (lambda: dl.softmax_loss(normal(2, 3), [0, 1], ignore=[0, 1]), "whole number"),
        (lambda: dl.softmax_loss(normal(2, 5, 3), np.zeros((2, 5))), "along axis 1"),
        (lambda: fit_briefly(metric="accuracy"), "must be a function"),
        (lambda: fit_briefly(augment=lambda x, y=None: (x, y)), "required argument"),
        (lambda: fit_briefly(patience=2), "validation data"),
        (lambda: fit_briefly(augment=lambda x, y: x), r"must return \(x, y\)"),
        (lambda: fit_briefly(augment=lambda x, y: (x, y + 1)), "from 0 to 2"),
        (lambda: fit_briefly(metric=lambda y, t: t), "one number"),
    ],
)
def test_errors_lead_somewhere(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
