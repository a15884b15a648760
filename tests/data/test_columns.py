import numpy as np
import pytest

import minidl as dl

PIXELS = np.arange(111, 255).reshape(12, 12)


@pytest.mark.parametrize(
    "name, order", [("{r}x{c}", sorted), ("px_{r}_{c}", sorted), ("{r}x{c}", reversed), ("x{c}y{r}", list)]
)
def test_pixels_go_by_the_numbers_in_their_names(name, order, tmp_path):
    columns = {name.format(r=r + 1, c=c + 1): value for (r, c), value in np.ndenumerate(PIXELS)}
    names = list(order(columns))
    (tmp_path / "a.csv").write_text(f"label,{','.join(names)}\n3,{','.join(str(columns[n]) for n in names)}\n")
    assert np.array_equal((255 * dl.data.read_dataset(tmp_path / "a.csv")[0].x[0, 0]).round(), PIXELS)
