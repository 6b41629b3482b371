import numpy as np
import pytest

from systoflow.cli import BadInput
from systoflow.cli.inputs.classes import read_labels, read_truth

LABELS = ["tabby, tabby cat", "café", "3 wheeler"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("l.txt", "\n".join(LABELS).encode()),
        ("l.txt", ("\r\n\r\n".join(LABELS) + " \r\n\r\n").encode("utf-8-sig")),
        ("l.txt", "\r".join(LABELS).encode("utf-16")),
        ("l.txt", "\n".join(LABELS).encode("cp1252")),
        ("l.txt", "".join(f"{i}  {name}\n" for i, name in enumerate(LABELS)).encode()),
        ("l.json", str(LABELS).replace("'", '"').encode("utf-8-sig")),
        ("l.json", '{"1": "café", "0": "tabby, tabby cat", "2": ["n03", "3 wheeler"]}'.encode()),
    ],
)
def test_labels_as_people_save_them(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    assert read_labels(tmp_path / name) == LABELS


@pytest.mark.parametrize("array", [[2, 0], [[2], [0]], [2.0, 0.0], [[0, 0, 1], [1, 0, 0]]])
def test_truth_as_an_array(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    assert read_truth(tmp_path / "t.npy").tolist() == [2, 0]


def test_truth_as_text(tmp_path):
    path = tmp_path / "t.txt"
    path.write_text("\ufeff2\r\n\r\ncafé\r\n", encoding="utf-8")
    assert read_truth(path, LABELS).tolist() == [2, 1]
    with pytest.raises(BadInput, match=r"line 3 is 'café'.*--labels"):
        read_truth(path)
