"""Each layer is given its own cycles, however its work is interleaved with others'."""

import pytest

import systoflow as tf
from systoflow_systolic.driver.records import Counters
from systoflow_systolic.profiling import profile_layers
from tests.systolic.running import conv, int8s, run


@pytest.fixture(params=["fast", "rtl"])
def record(request):
    """Of a small layer, a large one and a small one, which run together in bands."""
    x = tf.placeholder(tf.int8, [1, 48, 48, 16])
    y = conv(conv(conv(x, 16, (1, 1)), 160, (1, 1)), 16, (1, 1))
    return run(request.param, None, [y], {x: int8s(1, 48, 48, 16)})[1].device_records[0]


def test_fused_layers_get_their_own_work_and_no_more_beats_than_cycles(record):
    floors = [layer.macs // record.config.pes for layer in record.layers]
    assert record.stretches[-1].cycles < 0.6 * floors[-1], "the layers were not interleaved"
    for layer, floor in zip(record.layers, floors, strict=True):
        own = layer.best_known
        assert own.matrix_busy == floor <= own.cycles < 1.05 * floor + 500
        assert own.read_beats + own.write_beats <= own.cycles
    shared = sum((layer.best_known for layer in record.layers), Counters())
    for name in ("cycles", "read_beats", "write_beats", "wait_input", "vector_steps"):
        assert getattr(shared, name) == sum(getattr(x, name) for x in record.stretches)


@pytest.mark.parametrize("backend", ["fast", "rtl"])
def test_weights_that_are_fetched_ahead_count_for_the_layer_that_uses_them(backend):
    x = tf.placeholder(tf.int8, [1, 24, 24, 16])
    image = conv(x, 16, (3, 3))
    y = tf.matmul_integer(tf.reshape(image[:, :4, :4], [1, 256]), int8s(256, 64), name="dense")
    (record,) = run(backend, None, [y], {x: int8s(1, 24, 24, 16)})[1].device_records
    layers = profile_layers([record])
    assert record.layers[-1].best_known.read_beats < 100, "its weights were not fetched ahead"
    assert layers[0].bytes_read >= 24 * 24 * 16 + 9 * 16 * 16  # Each band reads weights again.
    assert layers[-1].bytes_read == pytest.approx(256 * 64, rel=0.03)  # With its share of code.
    assert layers[-1].macs_a_byte == pytest.approx(1, rel=0.1)
    total = sum(stretch.read_beats for stretch in record.stretches) * record.config.bus_bytes
    assert sum(layer.bytes_read for layer in layers) == total
