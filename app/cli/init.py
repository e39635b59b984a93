import shlex
from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Copy the example into DIR, as a project to edit."""
    from metroline.local.new_project import create

    for name in create(folder):
        click.echo(f"  {folder / name}")
    click.echo(
        f"\nNext:\n  cd {shlex.quote(str(folder))}\n  metroline test\n  metroline dev --engine"
    )
