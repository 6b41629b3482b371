"""A training script for the tests of `launch`: two workers count to 30, in step.

Arguments: a folder, then any number of JOB:INDEX@STEP, each a task that is killed at that step.
"""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import systoflow as tf

LAST_STEP = 30


def kill(folder, reached):
    """As the chief: carry out, once each, the kills that are due."""
    for order in sys.argv[2:]:
        victim, step = order.split("@")
        if int(step) == reached and not (done := folder / f"{order}.done").exists():
            done.touch()
            os.kill(int((folder / f"{victim}.pid").read_text()), signal.SIGKILL)


def main():
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    folder, task = Path(sys.argv[1]), tf.train.TFConfig.from_environment()
    (folder / f"{task.task_type}:{task.task_id}.pid").write_text(str(os.getpid()))
    child = subprocess.Popen(["sleep", "3600"])
    print(f"processes {os.getpid()} {child.pid} {os.getppid()}")
    server = task.start_server()
    if task.task_type == "ps":
        server.join()
    with tf.device(tf.train.replica_device_setter(cluster=task.cluster, worker_device=task.device)):
        total, step = tf.Variable(0.0, name="total"), tf.train.get_or_create_global_step()
        optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(1.0), 2)
        train = optimizer.minimize(total * (-1.0 - 2 * task.worker_index), step)
    hooks = [
        optimizer.make_session_run_hook(task.is_chief),
        tf.train.StopAtStepHook(last_step=LAST_STEP),
    ]
    with tf.train.MonitoredTrainingSession(
        server.target,
        task.is_chief,
        folder,
        hooks=hooks,
        save_checkpoint_steps=5,
        save_summaries_steps=None,
        log_step_count_steps=None,
    ) as session:
        while not session.should_stop():
            reached = session.run(train)
            if task.is_chief:
                print(f"step {reached}")
                kill(folder, reached)


if __name__ == "__main__":
    main()
