"""Reads Fashion-MNIST (Xiao, Rasul and Vollgraf; Zalando SE, MIT licence) for the examples."""

import gzip
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Where Debian's dataset-fashion-mnist puts it.


def load(folder, part):
    """The images and the labels of "train" or "t10k"."""

    def read(kind, header):
        data = gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
