"""The control groups that limit this process on Linux."""

from pathlib import Path, PurePosixPath

ROOT = Path("/sys/fs/cgroup")


def nested(controller: str) -> list[Path]:
    """The folders of the process's group and of its ancestors, short of the root.

    A container sees its own limits at the root. Slurm and systemd set theirs below it, often on an
    ancestor. Both versions of cgroups are covered, and a folder need not exist.
    """
    try:
        lines = Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    folders = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, names = ROOT / controller if controllers else ROOT, PurePosixPath(group).parts[1:]
            folders += [top.joinpath(*names[: depth + 1]) for depth in range(len(names))]
    return folders
