"""Closeness that stays exact while edges come and go. Each file uses those below it.

- `closeness`: the public class, and its saved form.
- `replay`: cuts a stream of events into batches.
- `window`: deletes the edges that have grown too old.
- `labelled`: turns events on the user's labels into changes of the graph.
- `events`: checks a call's events.
- `state`: the graph and every vertex's sums, from one change to the next.
- `replica`: runs a change's large searches on a device or on workers.
- `filters`: works out which searches a change needs, and runs the small ones.
- `changes`: the edges that come and go.
"""
