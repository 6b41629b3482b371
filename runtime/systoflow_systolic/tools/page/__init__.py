"""The page of `run --html`: a run's graph, timeline, roofline and layers, in one file.

It holds no script and loads nothing, so it can be mailed, and opened anywhere.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from systoflow import Model, RunMetadata
from systoflow.cli import counted, write_atomically
from systoflow_systolic.driver.records import DEVICE_TYPE, ProgramRecord, array_records
from systoflow_systolic.tools import captions
from systoflow_systolic.tools.figures import BLUE, CYCLE_COLOURS
from systoflow_systolic.tools.loading import compiled_part
from systoflow_systolic.tools.page.charts import draw_cycles, draw_roofline, draw_timeline
from systoflow_systolic.tools.page.graph import Box, draw_graph, in_a_row, layer_inputs
from systoflow_systolic.tools.page.markup import Links, element, legend
from systoflow_systolic.tools.report import LayerReport, Report
from systoflow_systolic.tools.summary import WAIT_COUNTERS, profile_layers

_DEVICE_COLOURS = {DEVICE_TYPE: "#A9D6F5", "CPU": "#F7D58B"}
_OTHER_COLOURS = ("#A5DFC8", "#EBC3DA", "#D9D9D9")
_SHORT_TABLE = 25  # Beyond so many layers, the costliest are also listed by themselves.
_COSTLIEST = 8
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def write_page(path: Path, report: Report, model: Model, steps: Sequence[RunMetadata]) -> None:
    """Write the page for the `steps` that `report` sums up."""
    style = element("style")
    style.text = resources.files(__name__).joinpath("style.css").read_text("utf-8")
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"{report.model}: a systoflow profile"),
        style,
    )
    page = element("html", head, _Page(report, model, steps).body(), lang="en")
    text = tostring(page, encoding="unicode", method="html")
    write_atomically(path, f"<!DOCTYPE html>\n{text}\n".encode())


class _Page:
    """Each method gives the contents of one section, and nothing if there is nothing to show."""

    def __init__(self, report: Report, model: Model, steps: Sequence[RunMetadata]) -> None:
        self._report, self._model = report, model
        self._layers = {layer.name: layer for layer in report.layers if layer.merged_into is None}
        self._links = Links(captions.layer_row(x, report) for x in self._layers.values())
        runs = [array_records(step.device_records) for step in steps]
        self._first_run: list[ProgramRecord] = next(filter(None, runs), [])
        self._profiles = {x.name: x for x in profile_layers(itertools.chain(*runs)) if x.cycles}
        self._longest = max((profile.cycles for profile in self._profiles.values()), default=0)
        self._merged: dict[str | None, Counter[str]] = {name: Counter() for name in self._layers}
        for layer in report.layers:
            self._merged.setdefault(layer.merged_into, Counter())[layer.op] += 1

    def body(self) -> Element:
        totals = element("dl")
        for title, figure in captions.totals(self._report).items():
            totals.extend([element("dt", title), element("dd", figure)])
        body = element("body", element("h1", self._report.model), totals)
        sections = {
            "Graph": self._graph(),
            "Timeline": self._timeline(),
            "Roofline": self._roofline(),
            "Where the most cycles are lost": self._costliest(),
            "Layers": self._all_layers(),
        }
        for title, contents in sections.items():
            if parts := list(contents):
                body.append(element("section", element("h2", title), *parts))
        return body

    def _graph(self) -> Iterator[Element]:
        devices = {name: captions.device_type(layer) for name, layer in self._layers.items()}
        counts, others = Counter(devices.values()), itertools.cycle(_OTHER_COLOURS)
        colours = {device: _DEVICE_COLOURS.get(device) or next(others) for device in counts}
        boxes = {name: Box(x.op, colours[devices[name]]) for name, x in self._layers.items()}
        if compiled_part(self._model):
            inputs = in_a_row(list(boxes))
            yield element("p", "A compiled program keeps its layers' order, and not their links.")
        else:
            inputs = layer_inputs(self._model, list(boxes))
        yield element("p", "In every picture, point at a layer for its figures, or click it.")
        yield legend(
            {f"{kind}, {counted(n, 'layer')}": colours[kind] for kind, n in counts.items()}
        )
        yield element("div", *draw_graph(inputs, boxes, self._links), class_="graph", tabindex="0")

    def _timeline(self) -> Iterator[Element]:
        if not (records := self._first_run):
            return
        if records[0].activity is not None:
            source = "The RTL was sampled in every cycle."
        else:
            kind = "counters" if records[0].cycles else "estimates"
            source = f"These are each layer's {kind}, spread evenly over its cycles."
        programs = f", with its {len(records):,} programs end to end" * (len(records) > 1)
        yield element("p", f"How busy each engine was in the first run{programs}. {source}")
        waits = (f"waiting for {cause}" for cause in WAIT_COUNTERS)
        yield legend({"busy": BLUE} | {name: CYCLE_COLOURS[name] for name in waits})
        yield draw_timeline(records, self._links)

    def _roofline(self) -> Iterator[Element]:
        if not (layers := [profile for profile in self._profiles.values() if profile.macs]):
            return
        config, supply = layers[0].config, layers[0].config.bus_bytes * layers[0].bandwidth
        yield element(
            "p",
            f"The slope is the memory's limit of {supply:g} bytes a cycle, and the flat is the "
            f"array's {config.pes} multipliers. A dot grows with its layer's cycles. One above "
            "the slope had its bytes fetched while earlier layers ran.",
            " These are estimates." * layers[0].estimated,
        )
        yield draw_roofline(layers, self._links)

    def _costliest(self) -> Iterator[Element]:
        if len(self._layers) <= _SHORT_TABLE or not self._profiles:
            return
        lost = {x.name: x.cycles - x.breakdown["multiplying"] for x in self._profiles.values()}
        names = sorted(self._layers, key=lambda name: -lost.get(name, 0))[:_COSTLIEST]
        yield element("p", "The layers with the most cycles in which the multipliers do no work.")
        yield from self._table((self._layers[name] for name in names if name in lost), False)

    def _all_layers(self) -> Iterator[Element]:
        if self._profiles:
            yield element(
                "p",
                "For one sample. Layers overlap, so each has its share of the cycles. "
                "Its bound is the unit that was busiest, and for what share of the time.",
            )
        yield from self._table(self._layers.values(), True)

    def _table(self, layers: Iterable[LayerReport], is_linked_to: bool) -> Iterator[Element]:
        """A table of layers. With `is_linked_to`, its rows are those that the pictures lead to."""
        headings = [">#", *captions.layer_headings(self._report)]
        if self._profiles:
            headings.append("where the cycles go")
            yield legend(CYCLE_COLOURS)
        headings.append("reason, and stalls in cycles" if self._profiles else "reason")
        kinds = ["number" if heading.startswith(">") else "words" for heading in headings]

        def row(tag: str, cells: Iterable[Element | str]) -> Element:
            pairs = zip(cells, kinds, strict=True)
            return element("tr", *(element(tag, cell, class_=kind) for cell, kind in pairs))

        rows = element("tbody")
        for layer in layers:
            number = str(self._links.number(layer.name))
            cells: list[Element | str] = [number, *captions.layer_row(layer, self._report)]
            if self._profiles:
                profile = self._profiles.get(layer.name)
                cells.append(draw_cycles(profile, self._longest) if profile else "")
            rows.append(row("td", [*cells, " ".join(self._remarks(layer))]))
            if is_linked_to:
                rows[-1].set("id", f"layer-{number}")
        head = element("thead", row("th", (heading.removeprefix(">") for heading in headings)))
        yield element("table", head, rows)

    def _remarks(self, layer: LayerReport) -> Iterator[str]:
        if layer.reason:
            yield f"On the CPU: {layer.reason}."
        if profile := self._profiles.get(layer.name):
            samples = self._report.samples or 1
            waits = Counter({cause: round(n / samples) for cause, n in profile.waits.items()})
            if stalls := [f"{cause} {cycles:,}" for cause, cycles in waits.most_common() if cycles]:
                yield f"Waits for {', '.join(stalls)}."
        # Quantisers stand beside nearly every layer, so they tell nothing of this one.
        if merged := [op for op in self._merged[layer.name] if "quantize" not in op.lower()]:
            yield f"Includes {', '.join(merged)}."
