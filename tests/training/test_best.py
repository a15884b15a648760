import numpy as np
import pytest
from helpers import same_state, small_data, small_net

import minidl as dl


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
    options = {
        "augment": noisy,
        "metric": lambda y, t: y.std(),
        "on_epoch": on_epoch,
        "checkpoint": path,
        "progress": False,
    }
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
