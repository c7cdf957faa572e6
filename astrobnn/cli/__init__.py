"""The ``astrobnn`` command. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import sys
from typing import Any

import click

from astrobnn.cli import fitting, making
from astrobnn.version import __version__


class _Commands(click.Group):
    """Turns a user's mistake into one message and exit code 2."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, OSError) as error:
            from astrobnn.errors import InputError

            if not isinstance(error, InputError | OSError) or isinstance(error, BrokenPipeError):
                raise
            click.echo(f"Error: {error}", err=True)
            sys.exit(2)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Turn astronomical images into posteriors.

    The exit code is 0 on success, 1 if some of the files could not be fitted, and 2 for bad input.

    \b
    Example:
      astrobnn demo
    """


@main.command("list")
@click.option(
    "--flags", "with_flags", is_flag=True, help="Load the plugins, and explain every flag."
)
def list_plugins(with_flags: bool) -> None:
    """Show the installed tasks and backends.

    \b
    Example:
      astrobnn list
    """
    from astrobnn.running import registry

    for kind in ("task", "backend"):
        click.echo(f"{kind.title()}s:")
        for name, targets in registry.plugins(kind).items():
            click.echo(
                f"  {name:12}{' and '.join(targets)}{'  (in conflict)' * (len(targets) > 1)}"
            )
    if with_flags:
        click.echo("Flags:")
        for name, meaning in registry.all_flags().items():
            click.echo(f"  {name}\n{click.wrap_text(meaning, 96, ' ' * 6, ' ' * 6)}")


for _command in (
    fitting.fit,
    fitting.catalog,
    fitting.demo,
    making.simulate,
    making.train,
    making.calibrate,
):
    main.add_command(_command)
