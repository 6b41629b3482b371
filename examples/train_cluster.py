"""Train a Fashion-MNIST classifier in one process, or on a cluster in any of three modes.

    python examples/train_cluster.py
    systoflow launch --ps 1 --workers 3 examples/train_cluster.py --mode sync --logdir /tmp/fashion

Tasks started by hand, each with its own TF_CONFIG, work alike. It needs Fashion-MNIST (Xiao, Rasul
and Vollgraf; Zalando SE, MIT licence), as Debian's `dataset-fashion-mnist` installs it.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from fashion_mnist import FOLDER, load

import systoflow as tf

BATCH = 192  # Images, which the workers share.


class Batches(tf.train.SessionRunHook):
    """Feeds this worker's share of the step's batch, so a resumed run sees the same images."""

    def __init__(self, task, placeholders, arrays):
        self.task, self.data = task, dict(zip(placeholders, arrays, strict=True))
        self.size = len(arrays[0])

    def before_run(self, run_context):
        step = run_context.session.run(tf.train.get_global_step())
        batch = np.random.default_rng(step).integers(self.size, size=BATCH)
        share = np.array_split(batch, self.task.num_workers)[self.task.worker_index]
        return tf.train.SessionRunArgs(None, {x: array[share] for x, array in self.data.items()})


def classifier(pixels):
    x = tf.reshape(tf.cast(pixels, tf.float32) / 255, [-1, 28 * 28])
    return tf.layers.dense(tf.layers.dense(x, 128, tf.nn.relu, name="hidden"), 10, name="logits")


def train(task, target, options):
    tf.set_random_seed(0)
    # Without a barrier, each worker's share of a batch is a step of its own.
    steps = options.batches * (task.num_workers if options.mode == "async" else 1)
    hooks = [tf.train.StopAtStepHook(last_step=steps)]
    with tf.device(tf.train.replica_device_setter(cluster=task.cluster, worker_device=task.device)):
        pixels, labels = tf.placeholder(tf.uint8, [None, 28, 28]), tf.placeholder(tf.int64, [None])
        logits = classifier(pixels)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        loss = tf.reduce_mean(losses)
        accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        tf.summary.scalar("loss", loss)

        step = tf.train.get_or_create_global_step()
        if options.mode == "async":
            # Momentum's long strides overshoot when gradients come late; Adam's are bounded.
            optimizer = tf.train.AdamOptimizer(tf.train.cosine_decay(0.001, step, steps))
        else:
            optimizer = tf.train.MomentumOptimizer(tf.train.cosine_decay(0.1, step, steps), 0.9)
            needed = task.num_workers - (options.mode == "backup" and task.num_workers > 1)
            optimizer = tf.train.SyncReplicasOptimizer(optimizer, needed, task.num_workers)
            hooks.append(optimizer.make_session_run_hook(task.is_chief))
        update = optimizer.minimize(loss, global_step=step)

    hooks.append(Batches(task, (pixels, labels), load(options.data, "train")))
    test_feeds = dict(zip((pixels, labels), load(options.data, "t10k"), strict=True))
    test = tf.train.FinalOpsHook(accuracy, test_feeds)
    progress = tf.train.LoggingTensorHook({"step": step, "loss": loss}, every_n_secs=5)
    with tf.train.MonitoredTrainingSession(
        target,
        task.is_chief,
        options.logdir,
        hooks=hooks,
        chief_only_hooks=[progress, test],
        save_checkpoint_secs=10,
    ) as session:
        while not session.should_stop():
            session.run(update)
    if task.is_chief:
        print(f"test accuracy: {test.final_ops_values:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", choices=["async", "sync", "backup"], default="sync")
    parser.add_argument("--batches", type=int, default=1500)
    parser.add_argument("--logdir", type=Path, help="for checkpoints and TensorBoard's scalars")
    parser.add_argument("--data", type=Path, default=FOLDER)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    task = tf.train.TFConfig.from_environment()
    if task.task_type == "ps":
        task.start_server().join()
    elif task.worker_index is not None:
        train(task, task.start_server().target if task.is_distributed else "", options)


if __name__ == "__main__":
    main()
