"""Every Python sample in the README and the docs runs, and the reference leaves nothing out."""

import re

import pytest
from helpers import ROOT

import minidl as dl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, mnist, tmp_path, monkeypatch, capsys, request):
    """A page's samples share their variables. A ``text`` block right after a sample is what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dl.data, "mnist", lambda: (mnist[0][:128], mnist[1][:64]))
    text, variables = page.read_text(encoding="utf-8"), {}
    for code, printed in re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S):
        for optional in {"torch", "onnxruntime", "mpi4py"} & set(re.findall(r"^(?:from|import) (\w+)", code, re.M)):
            pytest.importorskip(optional)
        if "engine" in printed:
            pytest.importorskip("numba")
        if "hf_hub_download" in code:
            request.getfixturevalue("network")
        exec(compile(code, page.name, "exec"), variables)
        out = capsys.readouterr().out
        assert not printed or out.split() == printed.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_quoted_code_is_real(page):
    """A ``py`` block, unlike a ``python`` one, is quoted from the package."""
    text = page.read_text(encoding="utf-8")
    source = " ".join(" ".join(path.read_text(encoding="utf-8").split()) for path in (ROOT / "minidl").rglob("*.py"))
    for quoted in re.findall(r"```py\n(.*?)```", text, re.S):
        assert " ".join(quoted.split()) in source
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = {
        *dl.__all__,
        *dl.data.__all__,
        "mnist_cnn",
        "spectral_cnn",
        "resnet18",
        "for_photos",
        "curves",
        "confusion",
        "filters",
        "images",
    }
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", text)] == []


def test_the_code_map_has_every_file():
    text = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("code.md", "engine.md"))
    assert [path for path in (ROOT / "minidl").rglob("[a-z]*.py") if path.name not in text] == []


def test_the_reading_order_has_the_right_line_counts():
    rows = re.findall(r"\]\(\.\./(\S+\.py)\) \| (\d+) \|", (ROOT / "docs" / "code.md").read_text(encoding="utf-8"))
    counts = {name: len((ROOT / name).read_text(encoding="utf-8").splitlines()) for name, _ in rows}
    assert len(rows) > 10 and [(name, counts[name]) for name, said in rows if abs(int(said) - counts[name]) > 10] == []
