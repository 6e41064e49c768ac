"""Tiles on the workers of a Dask cluster.

The job's data is scattered once, and workers copy it from each other. Tiles are placed by hand,
because the scheduler would crowd them onto the workers that already hold the data.
"""

import collections
import contextlib
import math
import pickle
import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from fastot._matrix.order import Pace
from fastot._runtime import extras

if TYPE_CHECKING:
    from distributed import Client, Future

Result = TypeVar("Result")
Make = Callable[[], Callable[[range, int], Result]]
"""Picklable, and run once on each worker. It gives ``job(tile, n_jobs)``, for all their threads."""

_QUEUED = 2  # tiles for each thread, so that none waits for the client
_MOST_QUEUED = 64
_HELD = 8  # for each thread: tiles in flight, and results that wait for an earlier one
_BACKLOG = 1.5  # times the queued work at which an adaptive cluster stays as it is
_MOST_LOSSES = 3  # of the data, with no tile finished in between
_CENSUS_SECONDS = 1.0


def require_client(client: "Client | None") -> None:
    """Raise unless this is None or a client that can be waited for."""
    if client is None:
        return
    if not isinstance(client, extras.load("distributed", "dask").Client):
        raise TypeError(
            f"client must be a dask.distributed.Client, not {type(client).__name__}; "
            "for a cluster or an address, pass Client(cluster)"
        )
    if client.asynchronous:
        raise ValueError("client is asynchronous, but this call blocks; pass a synchronous client")
    if client.status in ("closing", "closed"):
        raise ValueError("client is closed; pass a running one")


def _version_probe() -> Callable[[], str]:
    """A function that names the fastot where it runs. Being local, it travels without fastot."""

    def probe():  # type: ignore[no-untyped-def]
        try:
            return "fastot " + __import__("fastot").__version__
        except ImportError as error:
            return f"no usable fastot ({error})"

    return probe


def _require_version(wanted: str, found: str, who: str) -> None:
    if found != wanted:
        raise RuntimeError(
            f"client cannot be used: {who} has {found}, but the caller has {wanted}; "
            "install that version on every worker, and on the scheduler too"
        )


class _Parcel:
    """A pickled `Make`, opened once on each worker and dropped with Dask's copy of it."""

    def __init__(self, payload: bytes) -> None:
        self._payload, self._lock = payload, threading.Lock()
        self._job: Callable[[range, int], object] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _Parcel, (self._payload,)

    def __sizeof__(self) -> int:
        return 2 * len(self._payload)

    def open(self) -> Callable[[range, int], object]:
        with self._lock:
            if self._job is None:
                self._job = pickle.loads(self._payload)()
        return self._job


def fastot_tile(parcel: _Parcel, start: int, stop: int, version: str) -> tuple[float, object]:
    """The task, under the name that dashboards show. Dask runs one on each of its threads."""
    _require_version(version, _version_probe()(), "a worker")  # It may have joined just now.
    job, began = parcel.open(), time.perf_counter()
    result = job(range(start, stop), 1)
    return time.perf_counter() - began, result


class _Submission(NamedTuple):
    tile: range
    worker: str | None
    data: "Future"  # of the parcel that it was given


class _Dispatcher(Generic[Result]):
    """The tiles in flight."""

    def __init__(self, client: "Client", make: Make[Result]) -> None:
        self.client, self.parcel = client, _Parcel(pickle.dumps(make))
        self.tasks: dict[Future, _Submission] = {}
        self.finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self.data: Future | None = None
        self.losses = 0
        self.threads: dict[str, int] = {}
        self.next_census = 0.0
        self.probe = _version_probe()
        self.version = self.probe()
        self.checked: set[str] = set()
        _require_version(self.version, client.run_on_scheduler(self.probe), "the scheduler")

    def _take_census(self) -> None:
        """Count the workers' threads, and check the newcomers."""
        self.threads = self.client.nthreads()
        if new := [name for name in self.threads if name not in self.checked]:
            # A worker that has left meanwhile gives no answer, and needs none.
            for name, found in self.client.run(self.probe, workers=new, on_error="ignore").items():
                _require_version(self.version, found, f"the worker {name}")
            self.checked.update(new)
        self.next_census = time.monotonic() + _CENSUS_SECONDS

    def capacity(self) -> int:
        """The cluster's threads. Workers come and go, so they are counted anew now and then."""
        if time.monotonic() >= self.next_census:
            self._take_census()
        return max(1, sum(self.threads.values()))

    def _scatter(self) -> None:
        # Scattering needs a worker, and an adaptive cluster starts one only for a task.
        self.client.submit(int, pure=False).result()
        self._take_census()
        try:
            (self.data,) = self.client.scatter([self.parcel], hash=False)
        except OSError as error:  # The worker died while it was receiving.
            self._lose_data(error)
        self.next_census = 0.0

    def _lose_data(self, error: BaseException) -> None:
        self.data, self.losses = None, self.losses + 1
        if self.losses > _MOST_LOSSES:
            raise RuntimeError(
                "the cluster keeps losing this job's data; see its workers' logs, "
                "as they may be out of memory"
            ) from error

    def submit(self, tile: range) -> None:
        while self.data is None:
            self._scatter()
        self.capacity()
        load = collections.Counter(task.worker for task in self.tasks.values())
        worker = min(self.threads, key=lambda name: load[name] / self.threads[name], default=None)
        wish = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
        future = self.client.submit(
            fastot_tile, self.data, tile.start, tile.stop, self.version, pure=False, **wish
        )
        self.tasks[future] = _Submission(tile, worker, self.data)
        future.add_done_callback(self.finished.put)

    def collect(self) -> tuple[range, float, Result]:
        """Wait for any tile, and return it with its seconds and its result.

        Dask itself runs a dead worker's tasks again, but cancels them if the data died too.
        """
        while True:
            try:
                future = self.finished.get(timeout=_CENSUS_SECONDS)
            except queue.Empty:
                require_client(self.client)
                self.capacity()  # A newcomer without fastot may be holding a tile up.
                continue
            task = self.tasks.pop(future)
            try:
                seconds, result = future.result()
            except CancelledError as error:
                require_client(self.client)
                if task.data is self.data:
                    self._lose_data(error)
                self.submit(task.tile)
            except Exception:
                self._take_census()  # If a newcomer without fastot is the cause, say that.
                raise
            else:
                self.losses = 0
                return task.tile, seconds, result
            finally:
                future.release()

    def close(self) -> None:
        """Leave nothing on the cluster, even while a traceback keeps these futures alive."""
        for future in (*self.tasks, *([] if self.data is None else [self.data])):
            future.release()


def _depth(seconds: float, pace: Pace) -> int:
    """The tiles to queue for each thread, if one takes so many `seconds`.

    An adaptive cluster grows only while its threads have more than Dask's target duration of work
    in sight. Short tiles are those of a job's start or end, or are bound by the client.
    """
    if seconds < pace.seconds / 4:
        return _QUEUED
    dask = extras.load("dask", "dask")
    target = dask.utils.parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
    return max(_QUEUED, min(math.ceil(_BACKLOG * target / seconds), _MOST_QUEUED))


def solve(
    client: "Client", make: Make[Result], left: range, pace: Pace, advance: Callable[[int], object]
) -> Generator[tuple[range, Result], None, None]:
    """Cut `left` into tiles, and yield (tile, ``make()(tile, 1)``) in order."""
    waiting: dict[int, tuple[range, Result]] = {}
    position, end, depth = left.start, left.stop, _QUEUED
    with contextlib.closing(_Dispatcher(client, make)) as dispatcher:
        while position < end:
            threads, flying = dispatcher.capacity(), len(dispatcher.tasks)
            room = max(_HELD, 2 * depth) * threads - flying - len(waiting)
            if left and flying < depth * threads and room > 0:
                # The last tiles shrink, so that all workers finish together.
                size = min(pace.size, max(pace.least, len(left) // (_QUEUED * threads)))
                dispatcher.submit(left[:size])
                left = left[size:]
                continue
            tile, seconds, result = dispatcher.collect()
            pace.observe(len(tile), seconds)
            depth = _depth(seconds, pace)
            advance(len(tile))
            waiting[tile.start] = tile, result
            while position in waiting:
                tile, result = waiting.pop(position)
                position = tile.stop
                yield tile, result
