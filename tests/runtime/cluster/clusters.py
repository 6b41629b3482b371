"""Clusters for tests. Every task listens on 127.0.0.1."""

import contextlib
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import pytest

import systoflow as tf
from systoflow.cluster.task_process import free_ports

PS, WORKER = "/job:ps/task:0", "/job:worker/task:0"
PATIENCE = 120  # Seconds: only a hang takes this long.

_SERVE = """
import json, sys, systoflow as tf
tf.train.Server(json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
print("ready", flush=True)
sys.stdin.read()
"""


class Cluster:
    """Tasks are named like "ps0". None runs until it is started."""

    def __init__(self, cleanup, jobs, options):
        ports = iter(free_ports("127.0.0.1", sum(jobs.values())))
        self.jobs = {job: [f"127.0.0.1:{next(ports)}" for _ in range(n)] for job, n in jobs.items()}
        self.spec = tf.train.ClusterSpec(self.jobs)
        self.options = tf.train.ClusterOptions(**options)
        self.servers = {}
        self._cleanup = cleanup

    def start(self, *tasks, **settings):
        """Start the named tasks in this process; by default, all."""
        everyone = [f"{job}{i}" for job, listed in self.jobs.items() for i in range(len(listed))]
        for task in tasks or everyone:
            config = tf.ConfigProto(**{"cluster_options": self.options, **settings})
            server = tf.train.Server(self.spec, task[:-1], int(task[-1]), config=config)
            self.servers[task] = self._cleanup.enter_context(server)
        return self

    def spawn(self, task):
        """Start a task as a process of its own."""
        command = [sys.executable, "-c", _SERVE, json.dumps(self.jobs), task[:-1], task[-1]]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        assert process.stdout.readline() == b"ready\n"
        return process

    def target(self, task="worker0", remote=False):
        """Under another name for its host, a server in this process is reached through gRPC."""
        target = self.servers[task].target
        return target.replace("127.0.0.1", "localhost") if remote else target

    def session(self, task="worker0", remote=False, graph=None, **settings):
        config = tf.ConfigProto(**{"cluster_options": self.options, **settings})
        session = tf.Session(self.target(task, remote), graph, config)
        return self._cleanup.enter_context(contextlib.closing(session))

    def replica(self, index):
        """The device scope in which worker `index` builds its graph."""
        device = f"/job:worker/task:{index}"
        return tf.device(tf.train.replica_device_setter(cluster=self.spec, worker_device=device))


def certificate(folder, name):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=t"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    files = ["-keyout", key, "-out", cert]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return {"tls_key": key, "tls_cert": cert}


def in_thread(function, *arguments):
    """Start a call. `.result(PATIENCE)` waits for it."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
