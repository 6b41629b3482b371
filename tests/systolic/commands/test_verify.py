from dataclasses import replace

import pytest

from systoflow_systolic import kernels
from tests.cli import systoflow

pytestmark = pytest.mark.usefixtures("small")


def test_agreement():
    result = systoflow("verify", "small.tflite", "--input", "x.npy")
    assert "rtl and cpu give the same bits: 7 layers and the outputs, on 3 samples" in result.stdout


def test_names_the_first_layer_that_differs(monkeypatch):
    add = kernels.KERNELS["QuantizedAdd"]

    def off_by_one(node, operands):
        fields = add.fields(node, operands)
        return fields | {"rescale": replace(fields["rescale"], zero_point=-19)}

    monkeypatch.setitem(kernels.KERNELS, "QuantizedAdd", add._replace(fields=off_by_one))
    result = systoflow("verify", "small.tflite", "--backend", "fast", status=1)
    assert "layer 'add' (ADD) is the first to differ" in result.stderr


def test_comparing_the_cpu_with_itself_is_no_success():
    assert (
        "nothing to compare"
        in systoflow("verify", "small.tflite", "--on-cpu", "*", status=1).stderr
    )
    systoflow("verify", "small.tflite", "--backend", "cpu", status=2)
