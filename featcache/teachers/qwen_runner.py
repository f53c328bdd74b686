"""Running a video-language model over items: what all its teachers share."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import xxhash

from featcache.backbones.compute import Compute
from featcache.backbones.qwen import Question, Reply, Video, Watched, load_model
from featcache.backbones.qwen_decoding import Decoding
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint
from featcache.features.values import Array, Fields, in_float16, utf8
from featcache.media.requests import Frame
from featcache.teachers.base import Given, Runner, Splitter, Unit
from featcache.teachers.probes import PROBE_TEXT, probe_picture

if TYPE_CHECKING:
    from featcache.teachers.qwen import QwenTeacher

_MAX_PROMPT_TOKENS, _LONGEST_TOKEN = 8192, 256
_TOO_LONG = Outcome(
    Status.UNREADABLE,
    f"its prompt has more than {_MAX_PROMPT_TOKENS:,} tokens of text, or leaves the reply no room "
    "in the model's context",
)

# Of one item: its "prompt", "token_ids" and "states", and "extra" fields to store.
Output = dict[str, Any]


class Asked(NamedTuple):
    video: Video
    text: str  # the prompt, or what the prompts are made from


class Call(NamedTuple):
    item: Asked
    prompt: str
    draw: int = 0  # tells apart several samples for one prompt


class _Gather(Splitter):
    """Shrinks each frame as it arrives."""

    def __init__(self, runner: "QwenRunner") -> None:
        self._runner, self._given = runner, Given()
        self._frames: list[torch.Tensor] = []
        self._times: list[float] = []

    def feed(self, piece: Given | Frame) -> Iterable[Unit]:
        if isinstance(piece, Given):
            self._given = piece
            return ()
        sight, (indices, total) = self._runner.model.sight, piece.place
        if not self._frames:
            height, width, _ = piece.pixels.shape
            self._size = sight.size(height, width, total, self._runner.settings.max_pixels)
        self._frames += [sight.resize(piece.pixels, self._size)] * len(indices)
        self._times += [piece.time_seconds] * len(indices)
        return ()

    def finish(self) -> Iterable[Unit]:
        odd = len(self._frames) % 2  # a damaged file may end within a pair
        frames, times = self._frames + self._frames[-1:] * odd, self._times + self._times[-1:] * odd
        self._frames = []
        asked = Asked(self._runner.video(frames, times), self._runner.teacher.text(self._given))
        fits = self._runner.fits(asked)
        return [Unit(asked, asked.video.frames.nbytes, np.array(times))] if fits else []


class QwenRunner(Runner):
    one_lane = True  # each step reads all the weights, so one large batch beats two small ones
    audited_units = 4  # each has a row for every token

    def __init__(
        self, teacher: "QwenTeacher[Any]", checkpoint: Checkpoint, compute: Compute
    ) -> None:
        self.teacher, self.settings = teacher, teacher.settings
        self.model = load_model(checkpoint, compute)
        self.batch_size = teacher.batch_size(checkpoint, compute.device.type)

    @abstractmethod
    def describe(self, batch: Sequence[Asked], watched: dict[str, Watched]) -> list[Output]: ...

    def splitter(self) -> Splitter:
        return _Gather(self)

    def video(self, frames: list[torch.Tensor], times_seconds: Sequence[float]) -> Video:
        stacked = torch.stack(frames)
        ids = self.model.video_ids(stacked, times_seconds)
        hasher = xxhash.xxh3_128(stacked.numpy().data)
        hasher.update(json.dumps([stacked.shape, ids]).encode())
        return Video(stacked, ids, hasher.hexdigest())

    def fits(self, asked: Asked) -> bool:
        context = self.model.config["text"]["max_position_embeddings"]
        room = context - len(asked.video.token_ids) - self.teacher.reserved_tokens
        most = min(room, _MAX_PROMPT_TOKENS)
        return len(asked.text) <= most * _LONGEST_TOKEN and (
            len(self.model.prompt_ids(asked.text)) <= most
        )

    def encode(self, batch: Sequence[Asked]) -> Sequence[Output]:
        videos = {asked.video.digest: asked.video for asked in batch}
        return self.describe(batch, {key: self.model.watch(each) for key, each in videos.items()})

    def ask(
        self, calls: Sequence[Call], watched: dict[str, Watched], decoding: Decoding
    ) -> list[Reply]:
        questions = []
        for item, prompt, draw in calls:
            seed = json.dumps([self.settings.seed, item.video.digest, prompt, draw]).encode()
            questions.append(
                Question(watched[item.video.digest], prompt, xxhash.xxh3_64_intdigest(seed))
            )
        return [
            reply
            for first in range(0, len(questions), self.batch_size)
            for reply in self.model.answer(questions[first : first + self.batch_size], decoding)
        ]

    def conclude(self, calls: Sequence[Call], watched: dict[str, Watched]) -> list[Output]:
        """The descriptions that are stored."""
        replies = self.ask(calls, watched, self.decoding())
        return [
            {"prompt": call.prompt, "extra": {}, **reply._asdict()}
            for call, reply in zip(calls, replies, strict=True)
        ]

    def decoding(self) -> Decoding:
        return Decoding(*(getattr(self.settings, name) for name in Decoding._fields))

    def cut_off(self, token_ids: Sequence[int]) -> bool:
        return token_ids[-1] not in self.model.config["end_tokens"]

    def text_of(self, token_ids: Sequence[int]) -> str:
        said = token_ids if self.cut_off(token_ids) else token_ids[:-1]
        return str(self.model.tokenizer.decode(said)).strip()

    def combine(self, outputs: list[Output], notes: list[Array]) -> Fields | Outcome:
        if not outputs:
            return _TOO_LONG
        ids = outputs[0]["token_ids"]
        pieces = [self.model.tokenizer.decode([each], skip_special_tokens=False) for each in ids]
        return {
            "values": utf8(self.text_of(ids)),
            "token_ids": np.array(ids, np.int32),
            "pieces": utf8(json.dumps(pieces, ensure_ascii=False)),
            "cut_off": np.array([self.cut_off(ids)]),
            "times_seconds": notes[0],
            **(in_float16({"states": outputs[0]["states"]}) if self.settings.states else {}),
            **outputs[0]["extra"],
        }

    def replay(self, batch: Sequence[Asked], outputs: Sequence[Output]) -> Sequence[Array]:
        return [
            self.model.follow(self.model.watch(asked.video), output["prompt"], output["token_ids"])
            .cpu()
            .numpy()
            for asked, output in zip(batch, outputs, strict=True)
        ]

    def probe(self) -> Array:
        """The states of a fixed reply, and below them an even sample of its logits."""
        model, picture = self.model, probe_picture()
        size = model.sight.size(picture.shape[0], picture.shape[1], 2, 2**15)
        frames = [model.sight.resize(each, size) for each in (picture, picture[::-1].copy())]
        reply = model.tokenizer.encode(PROBE_TEXT, add_special_tokens=False).ids[:7]
        states = model.follow(model.watch(self.video(frames, [0, 1])), "Describe it.", reply)
        logits = model.decoder.logits(states).float()
        sample = torch.linspace(0, logits.shape[1] - 1, states.shape[1]).long()
        return torch.cat([states, logits[:, sample]]).cpu().numpy()


class CaptionRunner(QwenRunner):
    def describe(self, batch: Sequence[Asked], watched: dict[str, Watched]) -> list[Output]:
        return self.conclude([Call(asked, asked.text) for asked in batch], watched)
