"""MiniLM, downloaded from Hugging Face, against onnxruntime."""

import itertools

import numpy as np
import pytest

from examples import compare_sentences
from examples.compare_sentences import Embedder, pool
from tests.onnx_models import onnxruntime_session

pytestmark = pytest.mark.acceptance

SUBJECTS = [
    "She",
    "The old lighthouse keeper",
    "Nobody in our department",
    "A flock of starlings, wheeling over the estuary,",
    "My neighbour's 3-year-old",
    "The central bank",
    "Quantisation error",
]
PREDICATES = [
    "vanished.",
    "refused to comment on the report.",
    "was blamed for the delay of 45 minutes at Zürich.",
    "keeps me awake at night!",
    "changed course twice before the storm reached the northern coast, and then once more.",
    "is not what it seems, is it?",
    "grew by 2.5% in the third quarter.",
    "inspired a long, rather sad poem about memory, distance and the sea.",
]
SENTENCES = list(map(" ".join, itertools.product(SUBJECTS, PREDICATES)))


def test_embeddings_agree_with_onnxruntimes():
    embedder = Embedder("fast")
    peer = onnxruntime_session(embedder.model.path)
    cosines = [
        embedder.embed(sentence) @ pool(peer.run(None, embedder.inputs(sentence))[0])
        for sentence in SENTENCES
    ]
    print(f"{len(cosines)} sentences: mean {np.mean(cosines):.5f}, least {min(cosines):.5f}")
    assert np.mean(cosines) >= 0.998
    assert min(cosines) >= 0.985


@pytest.mark.parametrize(("backend", "count"), [("fast", 8), ("rtl", 3)])
def test_every_integer_matmul_is_on_the_device_and_exact(backend, count):
    embedder, on_cpu = Embedder(backend), Embedder("cpu")
    matmuls = [op for op in embedder.model.graph.get_operations() if op.type == "MatMulInteger"]
    fetches = [[*op.inputs, *op.outputs] for op in matmuls], embedder.model.outputs[0].tensor
    for sentence in SENTENCES[:count]:
        products, states = embedder.session.run(
            fetches, embedder.feeds(sentence), run_metadata=embedder.metadata
        )
        for a, b, a_zero, b_zero, sums in products:
            np.testing.assert_array_equal(sums, (np.float64(a) - a_zero) @ (np.float64(b) - b_zero))
        placed = [node for node in embedder.metadata.placements if node.op == "MatMulInteger"]
        assert ["SYSTOLIC" in node.device for node in placed] == [True] * 36
        np.testing.assert_array_equal(pool(states), on_cpu.embed(sentence))


def test_the_example_ranks_the_paraphrase_first(capsys):
    compare_sentences.main([])
    lines = capsys.readouterr().out.splitlines()
    assert "cat" in lines[0]
    assert "kitten" in lines[0]
    assert lines[-1].startswith("36 of 36")
