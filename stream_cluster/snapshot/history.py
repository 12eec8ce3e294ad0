"""Bounded histories: of events, and of past snapshots."""

from collections.abc import Callable, Iterable


def extend_history[T](
    entries: Iterable[T],
    new_entries: Iterable[T],
    max_count: int,
    select_evicted: Callable[[list[T]], int | slice | None] = lambda entries: None,
) -> list[T]:
    """Return `entries` followed by `new_entries`, reduced to at most `max_count`.

    `select_evicted` thins the list: it is called repeatedly, and returns the index or slice to delete, or
    None to stop. If the list is then still too long, its oldest entries are dropped.
    """
    history = [*entries, *new_entries]
    while (evicted := select_evicted(history)) is not None:
        del history[evicted]
    return history[-max_count:]
