"""Runs the `systoflow` command in this process."""

from click.testing import CliRunner

from systoflow.cli import main


def systoflow(*arguments, status=0):
    """Run a command line, check its exit status, and give its result: `.stdout`, `.stderr`."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
