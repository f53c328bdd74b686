"""What the teachers built on CLIP share."""

from typing import ClassVar, Literal, TypeVar

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.clip_files import DEFAULT_MODEL, is_plain, locate_clip
from featcache.errors import InputError
from featcache.features.spec import Checkpoint
from featcache.teachers.base import Assurance, Location, Teacher, TeacherSettings

# OpenAI's ViT-B/32, whose bfloat16 path `benchmarks/clip_fidelity.py` measures.
_MEASURED_WEIGHTS = "a06779821224fd540392bfe0bfc5d28d"


class ClipModelSettings(TeacherSettings):
    model: Location = DEFAULT_MODEL
    block: int | None = None  # also store the tokens that enter it; -1 is the last


S = TypeVar("S", bound=ClipModelSettings)


class ClipTeacher(Teacher[S]):
    tower: ClassVar[Literal["vision_cfg", "text_cfg"]]
    for_plain_models: ClassVar[tuple[str, ...]] = ("block",)  # settings that others cannot serve

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        checkpoint = resolver.resolve("clip", self.settings.model, locate_clip)
        changed = self.settings.model_dump(include={*self.for_plain_models}, exclude_defaults=True)
        for name, value in () if is_plain(checkpoint.config) else changed.items():
            raise InputError(
                f"{name}={value} needs a plain ViT CLIP, which {checkpoint.name} is not."
            )
        block, (layers, _) = self.settings.block, self.shape(checkpoint)
        if block is not None and not -layers <= block < layers:
            raise InputError(
                f"There is no block {block}: that tower of {checkpoint.name} has blocks 0 to "
                f"{layers - 1}, which are also {-layers} to -1."
            )
        return checkpoint

    def shape(self, checkpoint: Checkpoint) -> tuple[int, int]:
        """The tower's layers and width; if it is no transformer, those of a base model."""
        tower = checkpoint.config["model_cfg"][self.tower]
        layers, width = tower.get("layers", 12), tower.get("width", 512)
        return (layers, width) if type(layers) is type(width) is int else (12, 768)

    def block(self, checkpoint: Checkpoint) -> int | None:
        block = self.settings.block
        return None if block is None else block % self.shape(checkpoint)[0]

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        usual = device_type == "cpu" and self.settings.block is None
        if checkpoint.identity == _MEASURED_WEIGHTS and usual:
            return "measured"
        # open_clip's autocast also rounds the stem, which harms frames too rare for an audit.
        safe = is_plain(checkpoint.config) or self.settings.precision == "fast"
        return "audited" if safe else "none"
