"""Translations from a transformers model on this machine."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.pretrained import locate_text_model
from featcache.errors import InputError
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.features.values import Array
from featcache.languages import spellings
from featcache.teachers.base import Assurance, Cost, Runner
from featcache.teachers.probes import PROBE_TEXT
from featcache.teachers.translate.base import CaptionRunner, Translate, translation_in
from featcache.teachers.translate.settings import PLACEHOLDER, TranslateSettings

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute
    from featcache.backbones.translator_prompts import Prompter

_USUAL_TOKENS = 30


class FromModel(Translate):
    keyed = ("source_language", "prompt", "max_tokens")
    loads_once = True

    def __init__(self, settings: TranslateSettings) -> None:
        """A folder is kept so that it means the same from any other."""
        path = os.path.expanduser(str(settings.model))
        if os.path.exists(path.replace(PLACEHOLDER, settings.wanted[0])):
            settings = settings.model_copy(update={"model": os.path.abspath(path)})
        super().__init__(settings)

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        name = str(self.settings.model).replace(PLACEHOLDER, self.settings.code)
        if "/" not in name and not os.path.isdir(name):
            raise InputError(
                f"The model {name!r} is neither a folder nor a hub id like 'org/name'. "
                "If a server runs it, name that with --set translate.endpoint=URL."
            )
        return resolver.resolve("translator", name, locate_text_model)

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        self._prompter(spec.weights)  # refuses a language that the model lacks

    def assurance(self, checkpoint: Checkpoint, device_type: str) -> Assurance:
        return "none"

    def memory_bytes(self, checkpoint: Checkpoint) -> float:
        """In float32, with the keys and values of a batch."""
        return float(checkpoint.size_bytes * 4 / checkpoint.config["bytes_a_weight"] + 2**30)

    def cost(self, checkpoint: Checkpoint, audio_seconds: float) -> Cost:
        weights = checkpoint.size_bytes / checkpoint.config["bytes_a_weight"]
        return super().cost(checkpoint, audio_seconds)._replace(flops=2 * weights * _USUAL_TOKENS)

    def _prompter(self, checkpoint: Checkpoint) -> "Prompter":
        from featcache.backbones.translator_prompts import Prompter

        settings = self.settings
        source, target = spellings(settings.source_language), spellings(settings.code)
        return Prompter(checkpoint, source, target, settings.instruction)

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _Generator(checkpoint, compute, self._prompter(checkpoint), self.settings)


class _Generator(CaptionRunner):
    def __init__(
        self,
        checkpoint: Checkpoint,
        compute: "Compute",
        prompter: "Prompter",
        settings: TranslateSettings,
    ) -> None:
        from featcache.backbones.translator import Translator

        self._model = Translator.shared(checkpoint, compute.device)
        self._prompter, self._settings = prompter, settings
        self.batch_size = 64 if compute.device.type == "cpu" else 512

    def encode(self, batch: Sequence[str]) -> Sequence[Any]:
        prompts, most = self._prompter(batch), self._model.max_positions
        fitting = [at for at, prompt in enumerate(prompts) if len(prompt) < most]
        replies = self._model.generate(
            [prompts[at] for at in fitting], self._prompter.opening, self._settings.max_tokens
        )
        too_long = Outcome(Status.UNREADABLE, f"the model reads fewer than {most} tokens")
        results: list[str | Outcome] = [too_long] * len(batch)
        for at, (tokens, ended) in zip(fitting, replies, strict=True):
            if ended:
                text = self._prompter.text(tokens)
                results[at] = translation_in(text, batch[at], self._settings.code)
            else:
                reason = f"the translation had not ended after {len(tokens)} tokens"
                results[at] = Outcome(Status.UNREADABLE, reason)
        return results

    def probe(self) -> Array:
        (prompt,) = self._prompter([PROBE_TEXT])
        return self._model.first_logits(prompt, self._prompter.opening)
