"""The one line that explains a first call's wait."""

from fastot._runtime import cache, progress, target

is_due = True


def announce_compiling() -> None:
    """Say it once a process, with the reason if the package came with kernels."""
    global is_due
    if not is_due:
        return
    is_due = False
    line = "fastot is compiling a solver, which may take up to a minute, and will cache it."
    if built := cache.built_for():
        why = target.mismatch(built) or "none is for this call's types and the installed source"
        line += f" The wheel's kernels go unused: {why}."
    progress.tell(line)
