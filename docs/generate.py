"""Writes the parts of the manual that follow from the code. `make docs` runs it.

Each part stands in its page between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import enum
import importlib
import inspect
import itertools
import re
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from systoflow.cluster import wire
from systoflow.framework.registry import OpDef, all_ops
from systoflow_hw import isa, registers
from systoflow_hw.config import KIB, PRESETS
from systoflow_hw.isa import encoding
from systoflow_hw.soc import protocol
from systoflow_systolic.ops import floats
from systoflow_systolic.ops.registry import device_ops

DOCS = Path(__file__).parent
PUBLIC_MODULES = (
    "systoflow",
    "systoflow.app",
    "systoflow.cli",
    "systoflow.contrib",
    "systoflow.data",
    "systoflow.debugging",
    "systoflow.errors",
    "systoflow.estimator",
    "systoflow.extend",
    "systoflow.feature_column",
    "systoflow.flags",
    "systoflow.gfile",
    "systoflow.graph_util",
    "systoflow.image",
    "systoflow.initializers",
    "systoflow.io",
    "systoflow.layers",
    "systoflow.linalg",
    "systoflow.logging",
    "systoflow.lookup",
    "systoflow.losses",
    "systoflow.math",
    "systoflow.metrics",
    "systoflow.nn",
    "systoflow.onnx_backend",
    "systoflow.python_io",
    "systoflow.quantization",
    "systoflow.queue",
    "systoflow.random",
    "systoflow.saved_model",
    "systoflow.sparse",
    "systoflow.strings",
    "systoflow.summary",
    "systoflow.test",
    "systoflow.train",
    "systoflow_hw",
    "systoflow_hw.boards",
    "systoflow_hw.core",
    "systoflow_hw.wrappers.litex",
    "systoflow_systolic.lab",
    "systoflow_systolic.profiling",
)
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (heads, *rows)]
    return "".join([lines[0], f"|{'---|' * len(heads)}\n", *lines[1:]])


def names(items: Iterable[str]) -> str:
    return textwrap.fill(" ".join(f"`{item}`" for item in items), 100) + "\n"


def presets() -> str:
    settings = [
        asdict(config) | {"RAM in all, KiB": config.ram_bytes // KIB} for config in PRESETS.values()
    ]
    rows = ([key, *(f"{preset[key]:,}" for preset in settings)] for key in settings[0])
    return table(["Key", *(f"`{name}`" for name in PRESETS)], rows)


def instruction_fields(form: type[isa.Instruction]) -> Iterator[list[object]]:
    """A row for each number; those of a tuple share one, and so do VECTOR's five operands."""
    numbers = [n for n in isa.layout(form).values() if n.name not in ("take", "give")]
    declared = {field.name: field for field in fields(form)}
    for name, group in itertools.groupby(numbers, lambda number: number.name.split(".")[0]):
        parts, default = list(group), declared[name].default
        first, meaning = parts[0], declared[name].metadata["meaning"]
        if isinstance(default, isa.Operand):
            kind, shown = "`Operand`", f"`{default.kind.name}` at {default.at}"
        elif isinstance(default, enum.Enum):
            kind, shown = f"`{type(default).__name__}`", f"`{default.name}`"
        else:
            kind = f"{len(parts)} of " * (len(parts) > 1) + "ui"[first.signed] + str(first.width)
            shown = ",".join(str(part.default) for part in parts)
        yield [f"`{name}`", first.offset, kind + " +" * first.movable, shown, meaning]


def instructions() -> str:
    sections = []
    for opcode, form in encoding.FORMS.items():
        queue = "Any queue" if len(form.QUEUES) > 1 else f"The {form.QUEUES.name} queue"
        sections += [
            f"### `{form.__name__.lower()}`\n\n{queue}, opcode {opcode}. {inspect.getdoc(form)}\n",
            table(["Field", "Bit", "Type", "Default", "Meaning"], instruction_fields(form)),
        ]
        if rules := form().rules(PRESETS["default"]):
            sections.append("".join(f"- Rule: {rule}.\n" for rule in rules))
    return "\n".join(sections)


def commented_members(kind: type[enum.Enum]) -> str:
    """An enumeration's values, each with the comment that it has in the source."""
    comments = dict(re.findall(r"^ +(\w+) = \d+  # (.*)$", inspect.getsource(kind), re.MULTILINE))
    rows = ((member.value, f"`{member.name}`", comments.get(member.name, "")) for member in kind)
    return table(["Value", "Name", "Meaning"], rows)


def codes() -> str:
    kinds = (isa.Mode, isa.Kind, isa.Operation, isa.Rounding, isa.Reduction, isa.Slot)
    return "\n".join(
        f"### `{kind.__name__}`\n\n{inspect.getdoc(kind)}\n\n{commented_members(kind)}"
        for kind in kinds
    )


def register_codes() -> str:
    kinds = (registers.Control, registers.Status, registers.Fault)
    rows = ((k.__name__, ", ".join(f"`{m.name}` {m.value}" for m in k)) for k in kinds)
    return table(["Kind", "Values"], rows)


def register_map() -> str:
    rows = ((f"0x{r:02X}", f"`{r.name}`", registers.MEANINGS[r]) for r in registers.Register)
    return table(["Offset", "Register", "Meaning"], rows)


def ops() -> str:
    always = [name for name, k in device_ops().items() if k.affinity.name == "ALWAYS"]
    beside = sorted({*device_ops(), *(op.type for op in all_ops() if op.reshapes)} - set(always))
    groups = {
        "On the array, unless placed elsewhere": sorted(always),
        "On the array, when their neighbours are": beside,
        "On the array, when placed there": sorted(floats.KERNELS),
    }
    return "\n".join(f"## {title}\n\n{names(types)}" for title, types in groups.items())


def op_arguments(op: OpDef) -> tuple[list[str], list[str]]:
    """An op's inputs and attributes, as the signatures of its kernel and its rule name them."""
    inputs, attributes = [], {}
    for function in filter(inspect.isfunction, (op.cpu, op.infer)):  # Not NumPy's own.
        parameters = inspect.signature(function).parameters.values()
        listed = []
        for p in parameters:
            if p.kind is p.KEYWORD_ONLY and "Callable" not in str(p.annotation):
                attributes[p.name] = None
            elif p.kind is p.VAR_KEYWORD and str(p.annotation).startswith("Unpack["):
                [keywords] = typing.get_args(typing.get_type_hints(function)[p.name])
                attributes |= dict.fromkeys(keywords.__annotations__)
            elif p.kind is p.VAR_POSITIONAL and p.name != "_":
                listed.append(f"{p.name}…")
            elif p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in ("self", "context"):
                listed.append(p.name + "?" * (p.default is None))
        # The rule's names are used, unless it takes any inputs and the kernel is more exact.
        takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        if function is op.cpu or not takes_any or (inputs in (["inputs…"], ["arrays…"]) and listed):
            inputs = listed
    return inputs, list(attributes)


def op_notes() -> dict[str, str]:
    """The docstring that follows an op's definition, by the op's type."""
    notes = {}
    for name, module in list(sys.modules.items()):
        found = (
            {key: op for key, op in vars(module).items() if isinstance(op, OpDef)}
            if name.startswith("systoflow")
            else {}
        )
        statements = ast.parse(inspect.getsource(module)).body if found else []
        for pair in itertools.pairwise(statements):
            match pair:
                case (
                    ast.Assign(targets=[ast.Name(key)]) | ast.AnnAssign(target=ast.Name(key)),
                    ast.Expr(ast.Constant(str(text))),
                ) if key in found:
                    notes[found[key].type] = " ".join(text.split()).replace("|", "\\|")
    return notes


def hides_attributes(op: OpDef) -> bool:
    """Whether both its kernel and its rule take any keywords, so that neither names them all."""
    functions = filter(inspect.isfunction, (op.cpu, op.infer))
    return all(re.search(r"\*\*\w+(?!\w|: '?Unpack)", str(inspect.signature(f))) for f in functions)


def op_row(op: OpDef, note: str) -> list[str]:
    """A docstring may begin with the op's inputs, and end with "Attributes: ..."."""
    inputs, attributes = (", ".join(f"`{x}`" for x in listed) for listed in op_arguments(op))
    note, _, described = note.partition(" Attributes: ")
    if hides_attributes(op) and not described:
        raise ValueError(f'the docstring of {op.type} must end with "Attributes: ..."')
    note = re.sub(r"^\([][\w, *]*\)(: | ->)", lambda m: "Gives" * (m[1] != ": "), note)
    return [
        f"`{op.type}`",
        inputs,
        described.rstrip(".") or attributes,
        note[:1].upper() + note[1:],
    ]


def op_table() -> str:
    every, notes = all_ops(), op_notes()
    rows = (op_row(op, notes.get(op.type, "")) for op in every)
    return table(["Op", "Inputs", "Attributes", "Notes"], rows)


def interfaces() -> str:
    rows = (
        ("[Instruction set and registers](instructions.md)", isa.VERSION),
        ("[Serial protocol](protocol.md)", protocol.VERSION),
        ("[Messages between tasks](clusters.md)", wire.VERSION),
    )
    return table(["Interface", "Version"], rows)


def public_names() -> str:
    modules = map(importlib.import_module, PUBLIC_MODULES)
    return "\n".join(f"### `{m.__name__}`\n\n{names(sorted(m.__all__))}" for m in modules)


def refreshed(page: Path) -> str:
    return _PART.sub(lambda part: f"{part[1]}{globals()[part[2]]()}{part[3]}", page.read_text())


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(refreshed(page))
