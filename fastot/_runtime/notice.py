"""The one line that explains a first call's wait."""

import logging
import sys

from fastot._runtime import cache, progress

is_due = True


def announce_compiling() -> None:
    """Once a process: log it, and say it too on a terminal or in a notebook."""
    global is_due
    if not is_due:
        return
    is_due = False
    how_often = "This happens once, since the result is cached."
    if cache.writable_folder() is None:
        how_often = "No cache can be written; to do this only once, set FASTOT_CACHE_DIR."
    line = f"fastot is compiling a solver, which may take up to a minute. {how_often}"
    logging.getLogger("fastot").info(line)
    if progress.someone_watches():
        from tqdm.auto import tqdm

        tqdm.write(line, file=sys.stderr, nolock=True)  # above any progress bar
