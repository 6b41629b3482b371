"""The harness: its memory's timing, its instruments, and how it shares the process."""

import signal
import threading

import numpy as np
import pytest

from systoflow_hw.isa import Load, Profile, Queue
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_hw.registers import COUNTERS, EVENTS, Register
from systoflow_sim.errors import SimulationError
from systoflow_sim.rtl import RtlBackend
from systoflow_systolic.driver.control import Controller
from tests.configs import DEFAULT, SMALLEST
from tests.hw.programs import assemble, random_program


def run(program, backend):
    backend.write_memory(0, program.memory)
    Controller(backend).run(0, len(program.memory), program.bounds)
    return {register: backend.read_register(register) for register in COUNTERS}


def cycles(queues, **timing):
    backend = RtlBackend(DEFAULT, MemoryTiming(**timing))
    return run(assemble(queues, bytes(1 << 16)), backend)[Register.CYCLES]


def loads(vectors, **fields):
    return {Queue.LOAD: [Load(length=16 * vectors, **fields)]}


@pytest.mark.parametrize("bandwidth", [1, 1 / 2, 1 / 16])
def test_memory_moves_so_many_beats_a_cycle(bandwidth):
    longer, shorter = (cycles(loads(vectors), bandwidth=bandwidth) for vectors in (2048, 1024))
    assert longer - shorter == 1024 / bandwidth


def test_reads_and_writes_share_those_beats():
    store = Profile(address=1 << 15)
    fewer, more = (
        cycles(loads(4096, counts=(1, 2)) | {Queue.STORE: [store] * n}, bandwidth=1 / 4)
        for n in (40, 60)  # The first instructions are fetched while the bus is still idle.
    )
    assert more - fewer == 4 * 20 * (8 + 0.5)  # Eight beats to write, and half of one to read.


def test_each_read_and_each_write_waits_out_the_latency():
    chain = loads(1, take=Queue.STORE) | {Queue.STORE: [Profile(give=Queue.LOAD)]}
    usual = cycles(chain)
    assert cycles(chain, latency=132) - usual == 300  # The fetch, the store and the load.
    assert cycles(chain, write_latency=132) - usual == 100


def test_memory_holds_so_many_requests():
    longer, shorter = (cycles(loads(vectors), requests=1) for vectors in (320, 160))
    assert longer - shorter == 10 * (32 + 15)  # From each request to its sixteenth beat.


def test_stalls_follow_their_seed():
    first, again, other = (cycles(loads(999), stalls=0.5, seed=seed) for seed in (1, 1, 2))
    assert other != first == again > 1.8 * cycles(loads(999))


@pytest.mark.parametrize("wrong", [{"bandwidth": 2}, {"latency": 0}, {"stalls": 1}, {"seed": "1"}])
def test_an_impossible_memory_is_refused(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        MemoryTiming(**wrong)


def test_samples_add_up_to_the_counters():
    backend = RtlBackend(SMALLEST)
    backend.start_sampling()
    counters = run(random_program(SMALLEST, 1), backend)
    samples = backend.take_samples()
    sampled = {event: np.sum(samples >> bit & 1) for bit, event in enumerate(EVENTS)}
    assert sampled == {event: counters[event] for event in EVENTS}
    assert sampled[Register.MATRIX_BUSY] > 0


def test_another_thread_runs_during_a_simulation_and_ctrl_c_ends_it(request):
    # A shell starts a background job with SIGINT ignored, and this test would then never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    endless = assemble(loads(256, counts=(65535, 65535)), bytes(1 << 16))
    backend = RtlBackend(SMALLEST)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(endless, backend)
    assert run(assemble(loads(4)), backend)[Register.CYCLES] < 1000


def test_misuse_is_an_error_and_never_a_crash():
    backend = RtlBackend(SMALLEST, memory_bytes=4096)
    with pytest.raises(ValueError, match="do not lie in a memory"):
        backend.write_memory(4090, bytes(8))
    with pytest.raises(SimulationError, match="waveforms=True"), backend.waveform("unwritten.fst"):
        pass
    backend.close()
    backend.close()
    with pytest.raises(SimulationError, match="closed"):
        backend.read_register(Register.STATUS)
