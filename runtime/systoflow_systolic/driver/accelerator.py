"""One core as a device uses it: started on demand, with a cache of programs, and profiled."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from systoflow import errors
from systoflow.extend import Array, Node, Step
from systoflow_hw.config import Config, load_config
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_sim.errors import BuildError, HangError, SimulationError
from systoflow_sim.rtl import RtlBackend
from systoflow_systolic.driver.cache import Cached, Make, ProgramCache
from systoflow_systolic.driver.driver import Driver, Run
from systoflow_systolic.driver.options import DeviceOptions
from systoflow_systolic.driver.records import LayerRecord, ProgramRecord, split_by_layer
from systoflow_systolic.driver.state import StateKeeper
from systoflow_systolic.driver.waves import WaveRecorder
from systoflow_systolic.program.compiled import MAIN

SDRAM = MemoryTiming(bandwidth=0.975, latency=12, write_latency=1, requests=2)
"""A board's memory as the cycle model sees it.

A refresh takes about 11 cycles in 680, and a change of row 4 in 512 words.
"""

_SDRAM_BYTES = 2


def usual_memory(config: Config) -> MemoryTiming:
    """What to tune for where only the core is known. A board's bus means a board's memory."""
    return SDRAM if config.bus_bytes == _SDRAM_BYTES else MemoryTiming()


class Accelerator:
    """Compiles nothing and starts nothing until a program is to run."""

    def __init__(self, name: str, options: DeviceOptions) -> None:
        self.options = options
        self.memory = options.memory or (SDRAM if options.backend == "board" else MemoryTiming())
        self._name = name
        self._cache = ProgramCache(self.memory)
        self._started: Driver | None = None
        self._state = StateKeeper()  # It outlasts a driver, to tell what was lost with one.
        self._waves = WaveRecorder(options.wave, options.wave_layer)

    @property
    def config(self) -> Config:
        """A simulator's is known without starting it."""
        if self.options.backend == "board":
            return self._driver.config
        return self.options.config or load_config()

    def run(
        self,
        step: Step,
        key: Hashable,
        make: Make,
        inputs: Sequence[Array],
        nodes: Mapping[str, Node],
        entry: str = MAIN,
    ) -> list[Array]:
        """Run the program known by `key`, made now if need be. `nodes` are by section name."""
        compiled = self._cache.get(key, make, lambda: self._driver)
        backend = self._driver.backend
        sampler = backend if step.trace and isinstance(backend, RtlBackend) else None

        def on_progress(cycles: int) -> None:
            step.check()
            if self.options.progress and cycles:
                self.options.progress(min(1, cycles / compiled.estimator(entry).at().cycles))

        run_once = functools.partial(
            self._driver.run,
            compiled.program,
            inputs,
            entry=entry,
            beside=compiled.beside,
            cycle_limit=self.options.cycle_limit,
            on_progress=on_progress,
        )

        def rehearse(on_start: Callable[[], None] | None) -> Run:
            return run_once(profile=True, rehearsal=True, on_start=on_start)

        with _runtime_errors():
            if self._waves.is_waiting and isinstance(backend, RtlBackend):
                sections = compiled.program.entries[entry].sections
                self._waves.record(backend, [nodes[x.name] for x in sections], rehearse)
            try:
                run = run_once(
                    profile=step.metadata is not None,
                    on_start=sampler.start_sampling if sampler else None,
                )
            finally:
                samples = sampler.take_samples() if sampler else None
        if step.metadata is not None:
            step.metadata.device_records.append(self._record(compiled, entry, run, nodes, samples))
        return run.outputs

    def reset_state(self, names: Iterable[str] | None = None) -> None:
        """Give these tensors of state, or all, their initial values."""
        self._state.reset(names)

    def close(self) -> None:
        self._cache.clear()
        self._waves.close()
        if self._started:
            self._started.close()
            self._started = None

    @property
    def _driver(self) -> Driver:
        if self._started is None or self._started.is_closed:  # As it is in a forked child.
            with _runtime_errors():
                backend = self.options.open_backend()
                self._started = Driver(backend, self.options.config, self._state)
        return self._started

    def _record(
        self,
        compiled: Cached,
        entry: str,
        run: Run,
        nodes: Mapping[str, Node],
        samples: NDArray[np.uint32] | None,
    ) -> ProgramRecord:
        is_counted = self.options.backend != "fast"
        estimates = split_by_layer(compiled.estimator(entry).at(run.values).records)
        stretches = split_by_layer(run.records) if is_counted else estimates
        attribution = compiled.attribution(entry)
        share, own_reads = attribution.shared, attribution.own_reads(stretches)
        counted, estimated = share(stretches) if is_counted else [], share(estimates)
        layers = (
            LayerRecord(
                node=nodes[section.name].name,
                op=nodes[section.name].op,
                layer=nodes[section.name].layer,
                macs=section.macs,
                own_read_beats=own_reads[index],
                counted=counted[index] if counted else None,
                estimated=estimated[index],
            )
            for index, section in enumerate(compiled.program.entries[entry].sections)
        )
        return ProgramRecord(
            device=self._name,
            backend=self.options.backend,
            config=self.config,
            bandwidth=self.memory.bandwidth,
            layers=tuple(layers),
            stretches=tuple(stretches),
            bytes_sent=run.bytes_sent,
            times=run.times,
            activity=None if samples is None else _trimmed(samples, sum(c.cycles for c in counted)),
        )


def _trimmed(samples: NDArray[np.uint32], cycles: int) -> NDArray[np.uint32]:
    """Without the idle cycles in which the driver started the program and read its counters."""
    end = max(len(samples) - int(np.argmax(samples[::-1] != 0)), cycles)
    return samples[end - cycles : end]


@contextlib.contextmanager
def _runtime_errors() -> Iterator[None]:
    """The simulators know nothing of the runtime, so their errors are translated here."""
    try:
        yield
    except BuildError as error:
        raise errors.UnavailableError(str(error)) from error
    except HangError as error:
        raise errors.DeadlineExceededError(str(error)) from error
    except SimulationError as error:
        raise errors.InternalError(str(error)) from error
