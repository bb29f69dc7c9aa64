"""What a request to the host is, how it is asked, and how it finds its handler.

The requests themselves are declared in `messages/`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast, get_args

from gemma_forge.errors import ForgeError

QUICK_SECONDS = 60
SLOW_SECONDS = 1800  # for work that may copy or compare many files

Reply = TypeVar("Reply")
SomeRequest = TypeVar("SomeRequest")


class ConnectionLostError(ForgeError):
    """The helper cannot be reached. The request may or may not have been carried out."""

    def __init__(self, target: str) -> None:
        super().__init__(
            f"The connection to {target} was lost.",
            "Check the host and the network, and go on with --resume.",
        )


class HelperError(ForgeError):
    """The helper is alive, but could not do what was asked."""

    def __init__(self, target: str, reason: str) -> None:
        self.reason = reason
        super().__init__(f"On {target}: {reason}.", "Mend that on the host, and run again.")


class Request(Generic[Reply]):
    """The base of every request. A request is a frozen dataclass that names its reply's type:

    >>> @dataclass(frozen=True)
    ... class RestartUnit(Request[bool]):
    ...     unit: str
    """

    answer_seconds: ClassVar[float] = QUICK_SECONDS
    changes_host: ClassVar[bool] = False  # if so, earlier predictions of faults are out of date

    def time_limit(self) -> float:
        """Return how long to wait for the reply before the connection counts as lost."""
        return self.answer_seconds

    @classmethod
    def reply_type(cls) -> object:
        """Return the type in the brackets of the class's `Request[...]`."""
        [base] = vars(cls)["__orig_bases__"]
        return get_args(base)[0]

    @classmethod
    def answered_by(cls: type[SomeRequest], handler: Callable[[SomeRequest], Reply]) -> Route:
        """Pair this kind of request with its handler. mypy checks the handler's reply here."""
        return Route(cls, handler)


class Link(Protocol):
    """A way to ask the helper: over SSH, in the helper's own process, or a test's fake host."""

    async def ask(self, request: Request[Reply]) -> Reply:
        """Return the reply, or raise `HelperError` or `ConnectionLostError`."""


@dataclass(frozen=True)
class Route:
    """A kind of request and its handler. Make one with `answered_by`, which checks their types."""

    request_type: type[Any]
    handler: Callable[[Any], object]


class Router:
    """Passes each request to the handler for its type."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = {route.request_type.__name__: route for route in routes}

    def answers(self, name: str) -> bool:
        return name in self._routes

    def request_type(self, name: str) -> type[Request[object]]:
        """Return the class of the request that has this name on the wire."""
        return self._routes[name].request_type

    def answer(self, request: Request[Reply]) -> Reply:
        return cast(Reply, self._routes[type(request).__name__].handler(request))
