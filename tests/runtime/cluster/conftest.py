import contextlib
import os

import pytest

import systoflow as tf
from tests.runtime.cluster.clusters import Cluster


@pytest.fixture(autouse=True)
def _fresh_graph_and_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SYSTOFLOW_CLUSTER", "TF_CONF"))]:
        monkeypatch.delenv(name)
    with tf.Graph().as_default():
        yield


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_cluster(cleanup):
    """Makes clusters, and afterwards stops all that they started."""

    def make(ps=1, worker=1, **options):
        return Cluster(cleanup, {"ps": ps, "worker": worker}, options)

    return make
