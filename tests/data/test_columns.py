import numpy as np
import pytest

import minidl as dl

PIXELS = np.arange(111, 255).reshape(12, 12)


@pytest.mark.parametrize("order", [list, sorted])
@pytest.mark.parametrize("name", ["{r}x{c}", "px_{r}_{c}", "x{c}y{r}", "{r}.{c}", "{i}"])
def test_pixels_go_by_the_numbers_in_their_names(name, order, tmp_path):
    columns = {name.format(r=r + 1, c=c + 1, i=12 * r + c): value for (r, c), value in np.ndenumerate(PIXELS)}
    names = list(order(columns))
    (tmp_path / "a.csv").write_text(f"label,{','.join(names)}\n3,{','.join(str(columns[n]) for n in names)}\n")
    assert np.array_equal((255 * dl.data.read_dataset(tmp_path / "a.csv")[0].x[0, 0]).round(), PIXELS)
