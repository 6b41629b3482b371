"""The `systoflow` command, and what the commands of plug-ins share.

A plug-in adds a command by naming a `click.Command` in the `systoflow.commands` entry points.
`--help` imports every such module, so each leaves its heavy imports until its command runs.
"""

from systoflow.cli.errors import BadInput, bad_input, require_extra
from systoflow.cli.main import main

__all__ = ["BadInput", "bad_input", "main", "require_extra"]
