"""Compare the meaning of sentences with MiniLM, whose integer matmuls run on the accelerator.

    pip install huggingface-hub "tokenizers>=1"
    python examples/compare_sentences.py "A cat sleeps." "The kitten is napping." "Prices rose."

The model is Xenova's dynamically quantised ONNX export of sentence-transformers/all-MiniLM-L6-v2
(Apache-2.0). Its 23 MB are downloaded from Hugging Face on first use.
"""

import argparse
import itertools

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import systoflow as tf

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is asleep on the sofa.",
    "The kitten naps on the couch.",
    "Interest rates rose again this spring.",
]


class Embedder:
    """Turns a sentence into a unit vector. Sentences that mean the same point the same way."""

    def __init__(self, backend="fast"):
        self.model = tf.load_model(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))
        self.tokenizer = Tokenizer.from_file(
            hf_hub_download(REPOSITORY, "tokenizer.json")
        ).compile()
        if backend == "cpu":
            config = tf.ConfigProto(device_count={"SYSTOLIC": 0})
        else:
            config = tf.ConfigProto(device_options={"SYSTOLIC": {"backend": backend}})
        self.session = tf.Session(graph=self.model.graph, config=config)
        self.metadata = tf.RunMetadata()

    def inputs(self, sentence):
        """The model's inputs by name, for a batch of one, without the tokeniser's padding."""
        encoding = self.tokenizer.encode(sentence)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]], np.int64)
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }

    def feeds(self, sentence):
        return {self.model.input(name).tensor: x for name, x in self.inputs(sentence).items()}

    def embed(self, sentence):
        output = self.model.output("last_hidden_state").tensor
        return pool(self.session.run(output, self.feeds(sentence), run_metadata=self.metadata))


def pool(states):
    """The mean of the tokens' states, at unit length."""
    mean = states[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--backend", choices=["rtl", "fast", "cpu"], default="fast")
    options = parser.parse_args(arguments)
    if len(options.sentences) < 2:
        parser.error("give two sentences or more")

    embedder = Embedder(options.backend)
    vectors = {sentence: embedder.embed(sentence) for sentence in options.sentences}
    pairs = itertools.combinations(options.sentences, 2)
    for cosine, a, b in sorted(((vectors[a] @ vectors[b], a, b) for a, b in pairs), reverse=True):
        print(f"{cosine:6.3f}  {a}  |  {b}")
    matmuls = [node for node in embedder.metadata.placements if node.op == "MatMulInteger"]
    offloaded = sum("SYSTOLIC" in node.device for node in matmuls)
    print(f"{offloaded} of {len(matmuls)} integer matmuls ran on the accelerator.")


if __name__ == "__main__":
    main()
