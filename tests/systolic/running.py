"""Running a graph on each back end, for the tests of the device."""

import numpy as np

import systoflow as tf

SYSTOLIC = "/device:SYSTOLIC:0"


def session(backend, config=None, *, graph=None, count=1, soft=False, **options):
    """A session on one back end. "cpu" has no accelerator."""
    if backend == "cpu":
        settings = {"device_count": {"SYSTOLIC": 0}, "allow_soft_placement": True}
    else:
        settings = {
            "device_count": {"SYSTOLIC": count},
            "device_options": {"SYSTOLIC": {"backend": backend, "config": config, **options}},
            "allow_soft_placement": soft,
        }
    return tf.Session(graph=graph, config=tf.ConfigProto(**settings))


def run(backend, config, fetches, feeds, **options):
    """The values of a list of fetches, and the step's metadata."""
    metadata = tf.RunMetadata()
    with session(backend, config, graph=fetches[0].graph, **options) as opened:
        return opened.run(fetches, feeds, run_metadata=metadata), metadata


def assert_identical(got, wanted, where):
    for index, (value, right) in enumerate(zip(got, wanted, strict=True)):
        np.testing.assert_array_equal(value, right, f"fetch {index} on {where}", strict=True)


def check_case(case, config, memory=None, backends=("fast", "rtl")):
    """Compare back ends with the CPU on a `random_graphs.Case`. Gives the last one's records."""
    with session("cpu", graph=case.graph) as cpu:
        answers = [cpu.run(case.fetches, feeds) for feeds in case.feeds]
    records = []
    for backend in backends:
        records = []
        with session(backend, config, graph=case.graph, memory=memory) as device:
            for feeds, answer in zip(case.feeds, answers, strict=True):
                metadata = tf.RunMetadata()
                got = device.run(case.fetches, feeds, run_metadata=metadata)
                assert_identical(got, answer, backend)
                records += metadata.device_records
        left_out = [
            f"{placed.node}: {placed.reason}"
            for placed in metadata.placements
            if placed.reason and placed.op not in ("Reshape", "Concat")
        ]
        assert not left_out, f"these ran on the CPU: {left_out}"
    return records
