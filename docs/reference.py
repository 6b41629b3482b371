"""The API reference, from the docstrings. MkDocs loads this as a hook.

In the repository docs/api.md lists only the names. In the site, each has its signature and its
docstring, and so has each of a class's members.
"""

import html
import importlib
import inspect
import re
import runpy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType

PUBLIC_MODULES = runpy.run_path(str(Path(__file__).with_name("generate.py")))["PUBLIC_MODULES"]
_NAMES = re.compile(r"<!-- generated: public_names -->.*?<!-- end -->", re.DOTALL)


def exports(name: str, module: ModuleType) -> Iterator[tuple[str, object]]:
    """A module's public names in full, with those of the modules that it offers as its own."""
    for key in sorted(getattr(module, "__all__", ())):
        value = getattr(module, key)
        if not inspect.ismodule(value):
            yield f"{name}.{key}", value
        elif f"{name}.{key}" not in PUBLIC_MODULES and value.__name__ not in PUBLIC_MODULES:
            yield from exports(f"{name}.{key}", value)


def members(kind: object) -> Iterator[tuple[str, object]]:
    """The public methods and properties that a class has from this project."""
    bases = [base for base in getattr(kind, "__mro__", ()) if is_ours(base)]
    keys = {key for base in bases for key in vars(base) if key[0] != "_"}
    for key in sorted(keys - {"elaborate"}):  # Only Amaranth calls that.
        member = getattr(kind, key)
        if inspect.isroutine(member) or isinstance(member, property | cached_property):
            yield key, member


def is_ours(value: object) -> bool:
    """Whether a function or a class was written here, and not by absl, say."""
    return str(getattr(value, "__module__", "")).startswith("systoflow")


def docstring(value: object) -> str:
    """What was written of a function, a class or a member. A method may have its base's."""
    if inspect.isclass(value):
        written = inspect.cleandoc(vars(value).get("__doc__") or "")
        return "" if written.startswith(f"{value.__name__}(") else written  # A dataclass's own.
    is_described = inspect.isroutine(value) or isinstance(value, property | cached_property)
    return (inspect.getdoc(value) or "") if is_described else ""


def parameters(value: object) -> str:
    """A function's or a class's arguments, with their defaults."""
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = [p.replace(annotation=p.empty) for p in listed if p.name != "self" and p.name[0] != "_"]
    return re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(shown)))


def _prose(text: str) -> str:
    """A docstring as Markdown: an indented list keeps its lines, and `<` stays text."""
    pieces = re.split(r"(`[^`]*`)", re.sub(r"\n    (\w+(?:, \w+)*):", r"\n\n- `\1`:", text))
    return "".join(piece if piece.startswith("`") else html.escape(piece) for piece in pieces)


def reference() -> str:
    """Every public name. One that stands for the same thing as an earlier one points to that."""
    lines, first_names = [], {}
    for module in PUBLIC_MODULES:
        lines.append(f"### `{module}`")
        for name, value in exports(module, importlib.import_module(module)):
            first = first_names.setdefault(id(value), (name, value))[0] if callable(value) else name
            lines.append(f"#### `{name}`")
            if first != name:
                lines.append(f"The same as `{first}`.")
                continue
            if callable(value):
                lines.append(f"```python\n{name.rpartition('.')[2]}{parameters(value)}\n```")
            lines.append(_prose(docstring(value)))
            for key, member in members(value):
                lines.append(f"**`.{key}{parameters(member)}`** {_prose(docstring(member))}")
    return "\n\n".join(lines)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Put the reference in place of the list of names."""
    return _NAMES.sub(lambda _: reference(), markdown)
