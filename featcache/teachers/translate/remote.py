"""Translations from an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from featcache.backbones.checkpoints import Resolver
from featcache.backbones.endpoint import Access, Endpoint, Reply
from featcache.features.items import ItemTable
from featcache.features.outcomes import Outcome, Status
from featcache.features.spec import Checkpoint, FeatureSpec
from featcache.teachers.base import Runner
from featcache.teachers.translate.base import CaptionRunner, Translate, translation_in
from featcache.teachers.translate.settings import TranslateSettings

if TYPE_CHECKING:
    from featcache.backbones.compute import Compute

_DEFAULT_MODEL = "gpt-4o-mini"  # Indic-CLAP's


class FromEndpoint(Translate):
    probed = False
    keyed = ("prompt", "max_tokens")

    @property
    def _access(self) -> Access:
        settings = self.settings
        return Access(
            str(settings.endpoint),
            settings.model or _DEFAULT_MODEL,
            settings.key_variable,
            settings.concurrency,
            settings.retries,
            settings.timeout_seconds,
        )

    def checkpoint(self, resolver: Resolver) -> Checkpoint:
        url, model = self._access.url, self._access.model
        config = {"endpoint": url, "model": model}
        return Checkpoint(
            digests={}, config=config, name=f"{model} at {url}", location=url, size_bytes=0
        )

    def check_ready(self, spec: FeatureSpec, items: ItemTable) -> None:
        self._access.check()

    def load(self, checkpoint: Checkpoint, compute: "Compute") -> Runner:
        return _Asker(Endpoint.shared(self._access), self.settings)


class _Asker(CaptionRunner):
    def __init__(self, endpoint: Endpoint, settings: TranslateSettings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self.batch_size = 4 * settings.concurrency

    def encode(self, batch: Sequence[str]) -> Sequence[str | Outcome]:
        system = {"role": "system", "content": self._settings.instruction}
        chats = [[system, {"role": "user", "content": caption}] for caption in batch]
        replies = self._endpoint.ask_all(chats, self._settings.max_tokens)
        return list(map(self._judge, replies, batch))

    def _judge(self, reply: Reply, caption: str) -> str | Outcome:
        """What would come again is stored, so that no rerun pays for it unasked."""
        if reply.fault is None:
            return translation_in(reply.text, caption, self._settings.code)
        return Outcome(Status.PENDING if reply.passing else Status.UNREADABLE, reply.fault)
