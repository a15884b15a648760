"""What tells two functions apart. The expected values are the same on every version of Python."""

import functools
import types

import numpy as np
import pytest

import minidl as dl
from minidl.training.settings import settings_in

SOURCE = """
def helper(x):
    return x * s
class Focal:
    def __init__(self, gamma):
        self._gamma = gamma
    def __call__(self, x):
        return x ** self._gamma
    def method(self, x):
        return x ** self._gamma
"""


def found(code, s):
    scope = {"s": s, "args": types.SimpleNamespace(s=s, epochs=s), "config": {"s": s, "epochs": s}}
    scope |= {"dl": dl, "np": np, "partial": functools.partial, "weights": np.array([1, s]), "options": {"p": s}}
    scope["move"] = dl.data.RandomAffine(shift=s)
    exec(SOURCE, scope)
    return repr(dict(settings_in(eval(code.replace("S", repr(s)), scope), "f")))


@pytest.mark.parametrize(
    "code",
    [
        "lambda x: x * s",
        "lambda x: x * S",
        "lambda x: x[:S]",
        "lambda x: x * [S, 3 - S]",
        "lambda x: x * [S, 3 - S, 1, 2]",
        "lambda x, s=s: x * s",
        "lambda x, *, k=s: x * k",
        "(lambda k: lambda x: x * k)(s)",
        "lambda x: [each * s for each in x]",
        "lambda x: x * args.s",
        "lambda x: x * config['s']",
        "lambda x: x * config.get('s', 0)",
        "partial(lambda x, options: x, options=args)",
        "(lambda k: lambda x: x * k)(None if s == 1 else weights)",
        "(lambda k: lambda x: x * k[0])([np.full(900, s)])",
        "lambda x: x * weights.mean()",
        "lambda x: dict(**options)",
        "lambda x: move(x)",
        "(lambda k: lambda x: dict(**k))({} if s == 1 else options)",
        "dl.data.RandomAffine(flip='both' if s == 1 else 'vertical')",
        "lambda x: helper(x)",
        "partial(lambda f, x: f(x), helper)",
        "Focal(s)",
        "Focal(s).method",
    ],
)
def test_each_way_to_hold_a_number(code):
    assert found(code, 1) == found(code, 1) != found(code, 2)


def test_only_what_is_read_counts():
    assert "epochs" not in found("lambda x: x * args.s * config['s'] * config.get('s')", 1)
    assert found("lambda x: [s for s in x]", 1) == found("lambda x: [s for s in x]", 2)
    assert found("lambda y, t: dl.mse_loss(y, t)", 1) != found("lambda y, t: dl.l1_loss(y, t)", 1)


def test_the_description_is_the_same_on_every_python():
    code = "lambda x, k=2: dl.softmax([v * s - 0.5 for v in x[1:300]], axis=-1) if args.s in (7, 8) else config['s']"
    assert eval(found(code, 1)) == {
        "f": "<lambda>",
        "f's k": 2,
        "f's s": 1,
        "f's args.s": 1,
        "f's config['s']": 1,
        "f's dl.softmax": "softmax",
        "f's constants": [0.5, 1, 300, -1, 7, 8],
    }
