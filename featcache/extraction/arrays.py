"""How the tasks of a job array, which share only the store, learn that all have finished."""

from featcache.extraction.plan import Plan
from featcache.features.durable import publish, published
from featcache.features.fingerprints import digest_json


class ArrayTask:
    """A mark left by an earlier array can make a task finish the others' work too early. That
    wastes time, and changes no result."""

    def __init__(self, plan: Plan) -> None:
        assert plan.share is not None
        index, self._count = plan.share
        keys = {name: spec.key for name, spec in plan.specs.items()}
        self._suffix = "." + digest_json([plan.history.name, keys, self._count])[:20]
        self._mark = plan.store.root / "arrays" / f"{index}{self._suffix}"

    def start(self) -> None:
        self._mark.unlink(missing_ok=True)

    def finish(self) -> int:
        """The number of tasks that have not finished."""
        publish(self._mark, b"")
        return self._count - len(published(self._mark.parent, self._suffix))

    def clear(self) -> None:
        for index in published(self._mark.parent, self._suffix):
            self._mark.with_name(index + self._suffix).unlink(missing_ok=True)
