"""``coresift stream``: feeds events to a `DynamicCloseness`, and prints its leaders."""

import enum
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement
from coresift.cli.ranking import Measure, MeasureOption
from coresift.cli.terminal import say
from coresift.data.errors import InputError

NO_GRAPH = "none"
STATE_SUFFIX = ".npz"

Missing = enum.StrEnum("Missing", "raise ignore")
Direction = enum.StrEnum("Direction", "in out")
Extra = Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, a number from 0, or none.")]


def extra_column(text: str | None) -> str | int | Literal[False] | None:
    return False if text == "none" else options.column(text)


def _is_state(path: Path) -> bool:
    return path.suffix.lower() == STATE_SUFFIX


def _check_targets(graph: Path | None, events: list[Path], output: Path | None, save: Path | None) -> None:
    """Refuse, before the work, an output that could not be written or would replace an input."""
    from coresift.io.output import TABLE_WRITERS, check_target

    read = [path for path in events or [Path("/dev/stdin")] if path.exists()]
    start = inputs.files_in([graph]) if graph else []
    if output:
        check_target(output, tuple(TABLE_WRITERS))
        outputs.spare(output, read + start)
    if save:
        check_target(save, [STATE_SUFFIX])
        outputs.spare(save, read + [path for path in start if not _is_state(path)])


def _start(
    graph: Path | None, directed: bool | None, direction: Any, window: str | None, **reading: Any
) -> "cs.DynamicCloseness":
    """Load a saved state, or compute the scores of a graph file or of no graph."""
    if graph and _is_state(graph):
        state = cs.DynamicCloseness.load(graph, window=window)
        if directed not in (None, state.directed):
            raise ValueError(f"{graph}: is {'directed' if state.directed else 'undirected'}, and that cannot change")
        if state.directed and direction not in (None, state.direction):
            raise ValueError(f"{graph}: was saved with --direction {state.direction}, and that cannot change")
        return state
    try:
        g = cs.read_graph(graph, directed, **reading) if graph else cs.Graph.from_edges([], [], None, bool(directed))
    except InputError as error:
        if error.option:
            error.args += (" (here the options on columns and layout are for EVENTS, not GRAPH)",)
        raise
    return cs.DynamicCloseness(g, direction=direction or "in", window=window)


def _located(error: ValueError, name: Path) -> InputError:
    """Return an error that ended the run as an `InputError`. That of an event gets the name of its file."""
    from coresift.graph.dynamic.events import EventError

    if not isinstance(error, InputError):
        return InputError(str(error))
    return InputError(*error.args, file=name if isinstance(error, EventError) else error.file, line=error.line)


def stream(
    graph: Annotated[str, typer.Argument(help="The starting graph: a file, a saved state (.npz), or none.")],
    events: Annotated[str, typer.Argument(help="Lines such as 'u v', 'u v time' or '- u v'; - is standard input.")],
    top: Annotated[int, typer.Option(min=1, max=10_000, help="How many leaders to watch.")] = 3,
    measure: MeasureOption = Measure.closeness,
    every: Annotated[int, typer.Option(min=1, help="Look after each N events, and when the input pauses.")] = 1,
    window: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Drop an edge this long after its latest event: 3600, 12h, 7d.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for EVENTS to grow, until Ctrl-C.")] = False,
    missing: Annotated[
        Missing, typer.Option(case_sensitive=False, help="On deleting an edge that is not there.")
    ] = Missing["raise"],
    output: outputs.Output = None,
    save: Annotated[Path | None, typer.Option(metavar="STATE", help="Write the state to .npz, also on Ctrl-C.")] = None,
    directed: options.Directed = None,
    direction: Annotated[
        Direction | None, typer.Option(case_sensitive=False, help="Distances to a vertex (the default), or from it.")
    ] = None,
    source: options.Column = None,
    target: options.Column = None,
    op: Extra = None,
    time_: Annotated[str | None, typer.Option("--time", metavar="COLUMN", help="As for --op.")] = None,
    no_time: Annotated[bool, typer.Option("--no-time", help="Read no times.")] = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Keep closeness exact as edges come and go, and print the leaders whenever they change.

    The options on columns and layout describe EVENTS, and --format GRAPH. A saved state keeps its --window.
    Under --window, an edge of any other GRAPH stays until an event names it.
    """
    import pyarrow as pa

    from coresift.cli.stream.leaders import Leaders, score_table
    from coresift.cli.stream.signals import BatchGuard, terminating_as_ctrl_c
    from coresift.data.events import parse_span

    first = None if graph == NO_GRAPH else Path(graph)
    files = (
        [] if events == "-" else inputs.files_in([Path(events)])
    )  # a wrong name should not cost the first computation
    is_live = follow or not files or not all(map(Path.is_file, files))
    if window is not None:
        parse_span(window, "window")  # nor should a wrong span
    _check_targets(first, files, output, save)

    def write_scores() -> None:
        outputs.write(output, lambda: pa.table(score_table(state, measure)))

    with place.taken(), terminating_as_ctrl_c():
        began = time.perf_counter()
        arguments = reading.arguments()
        for_graph = {name: arguments[name] for name in ("text_ids", "encoding")} | {"format": arguments.pop("format")}
        state = _start(first, directed, direction and direction.value, window, **for_graph)
        untimed = state.n_untimed_edges if state.window else 0
        ends = options.column(source), options.column(target)
        times = False if no_time else extra_column(time_)
        incoming = cs.read_events(
            events, *ends, extra_column(op), times, follow=follow, labels=state.labels, **arguments
        )
        leaders = Leaders(state, measure, top)
        guard = BatchGuard(holds_signals=bool(save or output))
        watched, changes = leaders.watch(incoming.in_runs(every)), 0
        try:
            for update in state.replay(watched, every=every, missing=missing.value, around_batch=guard):
                changes += update.changes
                leaders.look(changed=bool(update.changes))
            leaders.look(last=True)
        except (KeyboardInterrupt, BrokenPipeError) as stop:
            if save and guard.cut_short:
                say(f"{save}: not written, as the work was stopped in the middle of an event")
            elif save:
                state.save(save)
                say(f"{save}: saved, after {leaders.n_events:,} events")
            if not guard.cut_short and isinstance(stop, KeyboardInterrupt) and is_live:  # their usual end
                write_scores()
            raise
        except ValueError as error:
            located = _located(error, incoming.file)
            # A file can be mended and run again, but what a pipe or a followed file held may be gone.
            if save and is_live and leaders.n_events:
                state.save(save)
                located.args += (f"; {save} holds the {leaders.n_events:,} events before it",)
            raise located from error
        if save:
            state.save(save)
        write_scores()
    counts = f"{leaders.n_events:,} events, {changes:,} changes in {time.perf_counter() - began:.2f} s"
    note = f"; the {untimed:,} starting edges had no times, and expired only if an event named them" if untimed else ""
    say(*incoming.notes, f"{incoming.file.name}: {counts}; now {inputs.size_of(state)}{note}")
