"""Pictures and logs, as a notebook or a file gets them."""

import numpy as np
import pytest
from helpers import ROOT, normal, small_data, small_net

import minidl as dl

CELLS = [
    f"import sys; sys.path.insert(0, {str(ROOT)!r})",
    "import numpy as np, minidl as dl; net = dl.Sequential(dl.Affine(2, 2))",
    "records = dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(np.eye(2), [0, 1]), epochs=2)",
    "dl.plots.curves(records)",
    "net.summary((2,))",
]


def test_a_real_notebook_shows_a_picture_and_a_table():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    *_, log, picture, table = (cell.outputs for cell in nbclient.execute(notebook).cells)
    assert "".join(output.text for output in log).count("\n") == 2
    assert len(picture) == 1 and len(picture[0].data["image/png"]) > 5000
    assert table[0].data["text/plain"] == dl.Sequential(dl.Affine(2, 2)).summary((2,))[:]


def shown(figure):
    return [axes.images[0].get_array() for axes in figure.axes]


def test_pixels_are_shown_as_they_are_and_other_things_are_stretched():
    pixels = np.linspace(0.2, 0.6, 32).reshape(2, 1, 4, 4)
    assert np.array_equal(shown(dl.plots.images(pixels)), pixels[:, 0])
    for x, count in (1e-4 * abs(normal(2, 1, 4, 4)), 2), (9 * normal(1, 8, 4, 4), 8), (normal(3, 4, 4), 3):
        assert [(picture.min(), picture.max()) for picture in shown(dl.plots.images(x))] == [(0, 1)] * count


def test_kernels_of_signals_are_curves():
    layer = dl.Conv(2, 3, (50,))
    curves = [[line.get_ydata() for line in axes.lines] for axes in dl.plots.filters(layer).axes]
    assert np.array_equal(curves, layer.weight.value)


def test_a_log_gets_a_line_an_epoch(capsys):
    dl.fit(net := small_net(), dl.Adam(net.parameters()), small_data(), epochs=3, batch_size=2)
    out, err = capsys.readouterr()
    assert (out.count("\n"), err) == (3, "")
