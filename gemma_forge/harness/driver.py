"""The interface between a run and whoever decides in it: the agents, or the fixed policy.

A driver is given the run's operations. While its context is open, its models are being served.
"""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager

from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role

Work = Coroutine[None, None, None]
Driven = tuple[dict[Role, str], Work]  # the model of each role, and the loop to run
Driver = Callable[[Operations], AbstractAsyncContextManager[Driven]]
