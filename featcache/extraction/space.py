"""Warning before a run would outgrow the disk or the memory."""

import shutil
from collections.abc import Mapping

from featcache.extraction.plan import Plan
from featcache.teachers import teacher_of
from featcache.wording import size

_USABLE_SHARE = 0.9
_USUAL_AUDIO_SECONDS = 10


def space_warnings(plan: Plan, sizes: Mapping[str, float] | None = None) -> list[str]:
    """`sizes` are the bytes to be written by feature key; without them, clips count as 10 s."""
    if not plan.waiting:
        return []
    sizes = sizes or {
        spec.key: teacher_of(spec).cost(spec.weights, _USUAL_AUDIO_SECONDS).stored_bytes
        * int(plan.work[spec.key].todo.sum())
        for spec in plan.waiting
    }
    warnings, root = [], plan.store.root
    free = shutil.disk_usage(next(each for each in (root, *root.parents) if each.exists())).free
    if (total := sum(sizes.values())) > _USABLE_SHARE * free:
        name, spec = max(plan.specs.items(), key=lambda each: sizes.get(each[1].key, 0))
        warnings.append(
            f"Warning: this needs about {size(total)}, and the disk of {root} has "
            f"{size(free)} free. The largest feature is {name}, at "
            f"{size(sizes[spec.key])}. Free some space, or choose another --store."
        )
    memory = plan.memory_bytes
    return warnings + [
        f"Warning: {' + '.join(plan.names(stage))} may need {size(stage.weights_bytes)} of "
        f"memory, and the device has {size(memory)}. A smaller model would be safer."
        for stage in plan.stages
        if stage.weights_bytes > memory
    ]
