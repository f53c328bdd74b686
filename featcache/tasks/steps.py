"""A plain call as a Prefect task."""

from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State


def _is_passing(_task: Any, _run: Any, state: State[Any]) -> bool:
    """An I/O error may pass. Bad input and bugs do not."""
    error = state.data
    return isinstance(error, OSError) or isinstance(getattr(error, "__cause__", None), OSError)


class Done:
    """A task's result, which Prefect can follow to later tasks but cannot walk through."""

    def __init__(self, value: Any) -> None:
        self.value = value


# The store is the only record of what is done, so Prefect caches and persists nothing.
@task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=2,
    retry_delay_seconds=[2, 20],
    retry_condition_fn=_is_passing,
)
def _step(call: Callable[[], Any]) -> Done:
    return Done(call())


def step(name: str, call: Callable[[], Any], after: list[Done]) -> Done:
    """Run `call` now, as a task that is shown as depending on `after`."""
    named: Any = _step.with_options(name=name, task_run_name=lambda: name)
    done: Done = named(call, wait_for=after)
    return done
