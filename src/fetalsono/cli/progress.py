"""A progress bar on standard error that leaves standard output alone."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(total: int) -> Iterator[Callable[[list[str]], None]]:
    """Yield a function to call once for each of `total` files, with the lines to print for it."""
    if total < 2 or not sys.stderr.isatty():
        yield _print_lines
        return
    from tqdm import tqdm

    with tqdm(total=total, unit="file", leave=False, dynamic_ncols=True) as bar:

        def advance(lines: list[str]) -> None:
            with bar.external_write_mode():
                _print_lines(lines)
            bar.update()

        yield advance


def track_frames(count: int) -> Iterable[int]:
    """A loop that takes over a second gets a bar of its own."""
    if count < 2 or not sys.stderr.isatty():
        return range(count)
    from tqdm import trange

    return trange(count, unit="frame", delay=1, leave=False, dynamic_ncols=True)


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print(line, flush=True)
