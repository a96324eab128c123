"""A second process that does the work, because only a process can be stopped inside a solver."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Self

import cloudpickle
from numba.core import event

#: The least time that is allowed for what no limit covers: starting, compiling and judging.
PATIENCE = 120.0
HEARTBEAT_SECONDS = 1.0


class Worker:
    """Runs functions one at a time. The process is replaced whenever one hangs or crashes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(clock, *arguments)`, or the error that it raised.

        Raises TimeoutError if it outlasts what it asked of the `Clock`, and ChildProcessError if
        the process dies.
        """
        job = cloudpickle.dumps((function, arguments))
        process = self._process or self._start()
        assert process.stdin is not None
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            kind, value = self._outcome(process)
        except BaseException:
            self.stop()
            raise
        if kind == "raised":
            raise value
        return value

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            with suppress(OSError):  # a job may be half written
                process.stdin.close()  # type: ignore[union-attr]

    def _start(self) -> subprocess.Popen[bytes]:
        # Unlike multiprocessing, this does not run the user's script again.
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self._messages: SimpleQueue[Any] = SimpleQueue()
        ends = self._process.stdout, self._messages
        threading.Thread(target=_relay, args=ends, daemon=True).start()
        return self._process

    def _outcome(self, process: subprocess.Popen[bytes]) -> tuple[str, Any]:
        left, compiling = PATIENCE, False
        while True:
            started = time.monotonic()
            try:
                kind, value = self._messages.get(timeout=PATIENCE if compiling else max(left, 0))
            except Empty:
                raise TimeoutError from None
            if not compiling:
                left -= time.monotonic() - started
            if kind == "allow":
                left = value
            elif kind == "compiling":
                compiling = value
            elif kind == "died":
                raise ChildProcessError(f"its process died with exit code {process.wait()}")
            else:
                return kind, pickle.loads(value)


class Clock(event.Listener):
    """The worker's side of the time limit. It stands still while Numba compiles."""

    def __init__(self, channel: IO[bytes]) -> None:
        self._channel, self._depth = channel, 0

    def allow(self, seconds: float) -> None:
        """Have the process killed this long from now, unless this is called again."""
        self.send("allow", seconds)

    def send(self, kind: str, value: Any) -> None:
        self._channel.write(pickle.dumps((kind, value)))
        self._channel.flush()

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        if self._depth == 1:
            self.send("compiling", True)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.send("compiling", False)


def serve() -> None:
    """The worker process. It ends when its parent does."""
    import cvxpy  # noqa: F401 (so that no solver's time limit pays for it)

    clock = Clock(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a solver prints must not enter the channel
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    event.register("numba:compiler_lock", clock)
    threading.Thread(target=_end_with_parent, args=(clock,), daemon=True).start()
    # Only this thread reads stdin: on Windows, a read that waits in another blocks loading a DLL.
    for job in _pickles(sys.stdin.buffer):
        try:
            function, arguments = pickle.loads(job)
            with warnings.catch_warnings(action="ignore"):  # the certificate judges the answers
                kind, value = "returned", function(clock, *arguments)
        except Exception as error:
            kind, value = "raised", error
        clock.send(kind, cloudpickle.dumps(value))
    os._exit(0)  # without waiting for threads that a solver left behind


def _end_with_parent(clock: Clock) -> None:
    """Even in the middle of a job: a write fails once nobody is there to read it."""
    with suppress(OSError):
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            clock.send("alive", None)
    os._exit(0)


def _relay(stream: IO[bytes], messages: SimpleQueue[Any]) -> None:
    for kind, value in _pickles(stream):
        if kind != "alive":
            messages.put((kind, value))
    messages.put(("died", None))


def _pickles(stream: IO[bytes]) -> Iterator[Any]:
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)
