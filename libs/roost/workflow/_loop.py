"""One run's event loop. It has no I/O, its clock is the history's, and it runs callbacks strictly in turn."""

import asyncio
import contextvars
import itertools
import logging
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from roost_domain.errors import InvalidError

if TYPE_CHECKING:
    from roost.workflow._faults import Faults

logger = logging.getLogger("roost.workflow")
T = TypeVar("T")


class Abort(BaseException):
    """Unwinds workflow code that must not go on. It is no Exception, so that `except Exception` lets it pass."""


class Owner(Protocol):
    faults: "Faults"

    @property
    def is_over(self) -> bool: ...

    @property
    def seconds(self) -> float: ...

    def start_timer(self, seconds: float, handle: asyncio.TimerHandle) -> None: ...

    def cancel_timer(self, handle: asyncio.TimerHandle) -> None: ...


# Sets of these, as `asyncio.wait` makes, must have the same order on every replay. So they hash by age, not address.


class Future(asyncio.Future[T]):
    def __init__(self, loop: "Loop") -> None:
        self._serial = next(loop.serials)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._serial


class _Task(asyncio.Task[T]):
    def __init__(self, coro: Coroutine[Any, Any, T], loop: "Loop", **options: Any) -> None:
        self._serial = next(loop.serials)
        super().__init__(coro, loop=loop, name=options.get("name"), context=options.get("context"))
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._serial


def _refuse(*_: object, **__: object) -> NoReturn:
    raise InvalidError("workflow code cannot use threads, sockets or processes; move that into an activity")


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, owner: Owner, seed: int) -> None:
        self.owner = owner
        # asyncio keeps all tasks of all loops in one set, so those of different runs should rarely share a hash.
        self.serials = itertools.count(seed << 16)
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._conditions: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._discarded = False

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this the running loop, in the middle of a step of the worker's own."""
        outer = asyncio._get_running_loop()
        task = asyncio.current_task(outer) if outer else None
        if outer and task:
            asyncio._leave_task(outer, task)
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def run_until_still(self) -> None:
        """A condition is tested only when nothing else can run, and its waiter runs before the next is tested."""
        while not self.owner.is_over:
            if self._ready:
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
            elif not self._meet_a_condition():
                return

    def _meet_a_condition(self) -> bool:
        for future, condition in self._conditions.items():
            try:
                if not future.done() and condition():
                    future.set_result(None)
                    return True
            except Exception as error:
                future.set_exception(error)
                return True
        return False

    async def until(self, condition: Callable[[], object]) -> None:
        future = self.create_future()
        self._conditions[future] = condition
        try:
            await future
        finally:
            del self._conditions[future]

    def discard(self) -> None:
        """Unwinds the coroutines now. Left to the garbage collector, their `finally` blocks would run anywhere."""
        self._discarded = True
        for task in list(self._tasks):
            with suppress(BaseException):
                task.get_coro().close()
        self._tasks.clear()
        self._ready.clear()

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(self.time() + delay, callback, args, self, context)
        if delay <= 0:
            self._ready.append(handle)
        else:
            self.owner.start_timer(delay, handle)
        return handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(round(when - self.time(), 6), callback, *args, context=context)

    def make_ready(self, handle: asyncio.Handle) -> None:
        self._ready.append(handle)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self.owner.cancel_timer(handle)

    def time(self) -> float:
        return self.owner.seconds

    def create_future(self) -> asyncio.Future[Any]:
        return Future(self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = _Task(coro, self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.pop(task, None)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "handle" in context and error:
            self.owner.faults.note_bug(error)
        elif not (self._discarded or isinstance(error, Abort)):
            # This comes from the garbage collector, at no set moment, so it must not change the run.
            logger.error("%s", context["message"], exc_info=error)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False


for _name in (
    *("run_in_executor", "call_soon_threadsafe", "getaddrinfo", "create_connection", "create_unix_connection"),
    *("create_server", "sock_connect", "subprocess_exec", "subprocess_shell", "add_reader", "add_writer"),
):
    setattr(Loop, _name, _refuse)
