"""The flow that looks after a store: verify and repair, compact, and collect garbage."""

from prefect import flow

from featcache.errors import StoreError
from featcache.features.upkeep.gc import GRACE_SECONDS
from featcache.tasks import upkeep
from featcache.tasks.artifacts import logs_to_prefect
from featcache.tasks.steps import step


@flow(name="featcache-maintain", flow_run_name="maintain {store}", persist_result=False)
def maintain_flow(
    store: str,
    repair: bool = True,
    recompute: int = 0,
    delete: bool = True,
    grace_seconds: float = GRACE_SECONDS,
    device: str = "auto",
) -> None:
    """Verify the store, recomputing `recompute` items of each feature to find drift; compact it;
    and delete what nothing needs. On damage the run fails after its repairs and deletes nothing."""
    with logs_to_prefect():
        verified = step("verify", lambda: upkeep.verify(store, repair, recompute, device), [])
        if verified.value.damaged:
            then = "The next extraction computes what was repaired." if repair else ""
            raise StoreError(f"The store has damage; see the artifact featcache-damage. {then}")
        compacted = step("compact", lambda: upkeep.compact(store), [verified])
        step("gc", lambda: upkeep.gc(store, delete, grace_seconds), [compacted])
