"""`systoflow doctor`: what is installed, and how to mend what is not."""

from collections.abc import Iterable

import click

from systoflow.cli import say
from systoflow_systolic.tools.diagnosis import Finding, diagnose


@click.command(short_help="Check the tools, caches and serial ports.")
def doctor() -> None:
    """Report the tools, caches and serial ports that are here, and how to get what is missing.

    Changes nothing. Exits with status 1 if the RTL cannot be simulated.
    """
    show_findings(diagnose())


def show_findings(findings: Iterable[Finding]) -> None:
    """Print each as it comes, and end with status 1 if any is a problem."""
    has_problem = False
    for state, subject, detail, fix in findings:
        has_problem |= state == "problem"
        say(f"{state:<8}{subject:<17} {detail}")
        if fix:
            say(f"{'':<26}{fix}")
    if has_problem:
        raise click.exceptions.Exit(1)
