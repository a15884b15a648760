import pytest
from data_files import LABELS, PIXELS, check, csv, put, table

from minidl.data import read_dataset


def indexed(text, name):
    return "".join(f"{i - 1 if i else name},{line}" for i, line in enumerate(text.splitlines(keepends=True)))


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: "sep=;\n" + text.replace(",", ",0;"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ", ").replace("\n", ",\n").upper(),
        lambda text: "My digits\n" + "".join(f'"{line}"\n' for line in text.replace(",", '","').split()),
    ],
)
@pytest.mark.parametrize("position, header", [(0, True), (7, True), (16, True), (0, False), (16, False), (None, False)])
def test_csv_as_it_is_saved(change, position, header, tmp_path):
    text = change(table(position, header))
    if header:
        text = text.replace("label,0;", "label;")
    train, test = read_dataset(put(tmp_path, {"data.csv": text}) / "data.csv")
    check(train, None if position is None else LABELS)
    assert test is None


def test_csv_from_pandas_and_kaggle(tmp_path):
    numbered = indexed(table(16, names=[str(i) for i in range(16)]), "")
    files = {"train.csv": numbered, "Test.CSV": indexed(table(None), "id"), "sample_submission.csv": "ImageId,Label\n"}
    train, test = read_dataset(put(tmp_path, files))
    check(train)
    check(test, None)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("position", [0, 16])
def test_an_empty_label_column_means_unlabelled(position, header, tmp_path):
    check(read_dataset(put(tmp_path, {"data.csv": table(position, header, labels=[""] * 6)}))[0], None)


@pytest.mark.parametrize("header", [True, False])
def test_text_labels_stay_text(header, tmp_path):
    labels = ["007", "NA", '"a, b"', "7", "None", "#1"]
    train, _ = read_dataset(put(tmp_path, {"data.csv": table(labels=labels, header=header)}))
    assert [train.classes[i] for i in train.y] == ["007", "NA", "a, b", "7", "None", "#1"]


@pytest.mark.parametrize(
    "text, message",
    [
        (table() + "1,2,3\n", "line 8: expected 17 cells, got 3"),
        (table() + "\n1,0,x" + ",0" * 14, "line 9: column 3 holds 'x'"),
        (table() + "1,0," + ",0" * 14, "line 8: column 3 holds ''"),
        (table() + ",0" * 16, "sample 7 has no label"),
        (table() + "NA" + ",0" * 16, "sample 7 has no label, only 'NA'"),
        ("".join(f"{i},0,0,0,0\n" for i in range(20)), "differs in every row"),
        (table() + "1,300" + ",0" * 15, "sample 7 has the pixel 300"),
        ("1,5,5,5,0\n0,5,5,5,1\n", "first or the last column"),
        (table(header=False).replace(",0\n", ",\n"), "column 1 looks like labels.*column 17, is empty"),
        (table(header=False) + "1" + ",0" * 15 + ",", "sample 7, column 17 holds ''"),
        (table() + "1" + ",0" * 15 + ",", "line 8: column 17 holds ''"),
        (table(16, header=False) + "0," * 16, "sample 7 has no label"),
        ("0," * 16 + "\n" + table(16, header=False), "line 2: expected 16 cells, got 17; line 1 has 16"),
        ("1,2,3,4,5,6,7\n", "7 columns do not make a square"),
        (table().partition("\n")[0], "no rows"),
        ("", "no rows"),
        (table().encode("utf-16"), "UTF-8"),
    ],
    ids=range(17),
)
def test_bad_csv(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read_dataset(put(tmp_path, {"data.csv": text}))


def test_emnist_as_csv(tmp_path):
    path = csv(tmp_path, LABELS + 1, PIXELS.swapaxes(1, 2).reshape(6, 16), name="emnist-letters-train.csv")
    for source in path, tmp_path:
        train, _ = read_dataset(source)
        check(train)
        assert train.classes[:3] == ["a", "b", "c"]


def as_r_writes(text, separator):
    header, *rows = text.splitlines()
    lines = ['"' + header.replace(",", '","') + '"', *(f'"{i}",{row}' for i, row in enumerate(rows, 1))]
    return "\n".join(lines).replace(",", separator)


def with_file_names(text, name):
    return "".join(f"{name if name and not i else f'a b/{i}.png'},{row}\n" for i, row in enumerate(text.splitlines()))


@pytest.mark.parametrize(
    "text",
    [
        as_r_writes(table(), " "),
        as_r_writes(table(16), "\t"),
        table(header=False).replace(",", " "),
        "\n".join(
            f"{y}," + ",".join(f'"{v / 255:.6f}"'.replace(".", ",") for v in x.flat) for x, y in zip(PIXELS, LABELS)
        ),
        with_file_names(table(), "filename"),
        with_file_names(table(), "Bild"),
        with_file_names(table(16, header=False), None),
        "Six digits, as drawn by my class in the spring\n" + table(),
    ],
    ids=range(8),
)
def test_ordinary_tables(text, tmp_path):
    check(read_dataset(put(tmp_path, {"data.csv": text}))[0])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings(encoding, tmp_path):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_dataset(put(tmp_path, {"data.csv": table(labels=["é"] * 6).encode(encoding)}))


def test_commas_in_labels_stay(tmp_path):
    text = table(labels=["a1_2", "1_5"] * 3).replace(",", ";").replace("_", ",")
    assert read_dataset(put(tmp_path, {"data.csv": text}))[0].classes == ["1,5", "a1,2"]
