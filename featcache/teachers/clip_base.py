"""What the teachers built on CLIP share."""

from typing import TypeVar

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.clip_files import DEFAULT_MODEL, is_plain, locate_clip
from featcache.features.spec import Checkpoint
from featcache.teachers.base import Assurance, Location, Teacher, TeacherSettings

# OpenAI's ViT-B/32, whose bfloat16 path `benchmarks/clip_fidelity.py` measures.
_MEASURED_WEIGHTS = "a06779821224fd540392bfe0bfc5d28d"


class ClipModelSettings(TeacherSettings):
    model: Location = DEFAULT_MODEL


S = TypeVar("S", bound=ClipModelSettings)


class ClipTeacher(Teacher[S]):
    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        return resolver.resolve("clip", self.settings.model, locate_clip)

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        if checkpoint.identity == _MEASURED_WEIGHTS and device_type == "cpu":
            return "measured"
        # open_clip's autocast also rounds the stem, which harms frames too rare for an audit.
        safe = is_plain(checkpoint.config) or self.settings.precision == "fast"
        return "audited" if safe else "none"
