"""A formula as CUDA source."""

from ..formula import Formula

SIGNS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "greater": ">", "greater_equal": ">=", "less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
EXPRESSIONS = {
    **{operation: f"{{0}} {sign} {{1}}" for operation, sign in SIGNS.items()},
    **{name: f"{name}f({{0}})" for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "erfc")},
    "negative": "-{0}",
    "positive": "{0}",
    "absolute": "fabsf({0})",
    "power": "powf({0}, {1})",
    "sign": "{0} > 0 ? 1.f : {0} < 0 ? -1.f : fabsf({0})",
    "maximum": "{0} != {0} || {0} > {1} ? {0} : {1}",
    "minimum": "{0} != {0} || {0} < {1} ? {0} : {1}",
    "where": "{0} != 0 ? {1} : {2}",
}
MOST_INPUTS = 8


def source(formula: Formula, numbers: int) -> str:
    """After it, ``FORMULA(inputs...).each[i]`` is an output. The kernel's arguments are ``k0``, ``k1``..."""
    lines: list[str] = []

    def apply(operation: str, *operands: str) -> str:
        lines.append(f"float v{len(lines)} = {EXPRESSIONS[operation].format(*operands)};")
        return f"v{len(lines) - 1}"

    inputs, names = [f"x{i}" for i in range(MOST_INPUTS)], [f"k{i}" for i in range(numbers)]
    outputs = formula.evaluate(apply, inputs, names)
    arguments = ", ".join([*(f"float {name}" for name in names), *(f"float {name} = 0" for name in inputs)])
    return f"""
    struct Outputs {{ float each[{len(outputs)}]; }};
    __device__ Outputs formula({arguments}) {{ {" ".join(lines)} return {{{{{", ".join(outputs)}}}}}; }}
    #define FORMULA(...) formula({", ".join([*names, "__VA_ARGS__"])})
    """
