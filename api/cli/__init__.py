"""The ``coresift`` command."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer

from coresift import __version__
from coresift.cli.closeness import closeness
from coresift.cli.cluster import cluster
from coresift.cli.dedup import dedup
from coresift.cli.diversify import diversify
from coresift.cli.doctor import doctor
from coresift.cli.groups import with_groups
from coresift.cli.options import as_flag
from coresift.cli.passes import components, follow, pagerank, triangles
from coresift.cli.paths import betweenness, eccentricity
from coresift.cli.recommend import recommend
from coresift.cli.select import select
from coresift.cli.shard import shard
from coresift.cli.similar import similar
from coresift.cli.store import app as store
from coresift.cli.stream import stream
from coresift.cli.structure import communities, cores, forest, strong_components
from coresift.cli.terminal import printable
from coresift.cli.train import train
from coresift.cli.update import update
from coresift.cli.warmup import warmup
from coresift.data.errors import InputError

FULL_COLLECTION_PERIOD = 200  # in collections of the middle generation, of which imports cause about 50

# Its public name differs between versions of Typer, which once used Click and now has a copy of it.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(closeness, betweenness, eccentricity),
    *(stream, pagerank, components, triangles, follow),
    *(communities, cores, strong_components, forest),
    *(select, diversify, dedup, cluster),
    *(train, update, recommend, similar),
    *(shard, doctor, warmup),
):
    app.command()(with_groups(_command))
app.add_typer(store, name="store")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Find what matters in large data, on CPU cores, a GPU or a Dask cluster."""
    if version:
        print(f"coresift {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _fail(message: str, status: int) -> int:
    print(f"coresift: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    return status


def _spare_collections() -> None:
    """Keep the garbage collector from walking all imported modules, several times at the start and at the exit."""
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_PERIOD)
    atexit.register(gc.freeze)


class _WithoutPandas:
    """A finder of modules under which pandas seems not to be installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _spare_pandas() -> None:
    """Keep Arrow from importing pandas, as it does for its first array. No command needs that, and it takes 0.1 s."""
    import pyarrow

    finder: Any = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    pyarrow.array([])  # Arrow remembers that the import failed
    sys.meta_path.remove(finder)


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. An error is one line."""
    if arguments is None:  # the process is ours
        _spare_collections()
        if len(sys.argv) > 2 and "--help" not in sys.argv:  # there is a file to read
            _spare_pandas()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack some letters of the user's text
    try:
        return int(app(arguments, prog_name="coresift", standalone_mode=False) or 0)
    except _UsageError as error:
        return _fail(error.format_message(), 2)
    except InputError as error:
        return _fail(error.message(as_flag), 1)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except (ValueError, TypeError, MemoryError, ImportError, RuntimeError) as error:
        return _fail(str(error) or type(error).__name__, 1)
