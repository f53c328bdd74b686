"""CoVR-R's calls for one query, all of which continue from one pass over its video."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from featcache.backbones.qwen import Watched
from featcache.features.values import utf8
from featcache.teachers.covr_prompts import merge_prompt, target_prompt, trace_prompt
from featcache.teachers.covr_query import CovrQuerySettings
from featcache.teachers.covr_trace import Slots, parse_slots, spell
from featcache.teachers.qwen_runner import Asked, Call, Output, QwenRunner


class _Trace(NamedTuple):
    text: str = ""  # as the model is then shown it
    slots: Slots | None = None  # None for prose, and for a reply that was not valid
    cut_off: bool = False
    drafts: tuple[str, ...] = ()  # that it was merged from


class QueryRunner(QwenRunner):
    settings: CovrQuerySettings

    def describe(self, batch: Sequence[Asked], watched: dict[str, Watched]) -> list[Output]:
        traces = self._reason(batch, watched)
        calls = [
            Call(asked, target_prompt(self.settings.style, asked.text, trace.text))
            for asked, trace in zip(batch, traces, strict=True)
        ]
        return [
            output | {"extra": {"trace": utf8(json.dumps(trace._asdict(), ensure_ascii=False))}}
            for output, trace in zip(self.conclude(calls, watched), traces, strict=True)
        ]

    def _reason(self, batch: Sequence[Asked], watched: dict[str, Watched]) -> list[_Trace]:
        style, form, count = self.settings.style, self.settings.trace, self.settings.drafts
        if not count:
            return [_Trace()] * len(batch)
        calls = [
            Call(asked, trace_prompt(style, form, asked.text), draw)
            for asked in batch
            for draw in range(count)
        ]
        traces = self._traces(calls, watched, self.settings.draft_temperature)
        if count == 1:
            return traces
        drafts = [
            tuple(t.text for t in traces[at : at + count]) for at in range(0, len(calls), count)
        ]
        calls = [
            Call(asked, merge_prompt(style, form, asked.text, own))
            for asked, own in zip(batch, drafts, strict=True)
        ]
        merged = self._traces(calls, watched, self.settings.temperature)
        return [trace._replace(drafts=own) for trace, own in zip(merged, drafts, strict=True)]

    def _traces(
        self, calls: Sequence[Call], watched: dict[str, Watched], temperature: float
    ) -> list[_Trace]:
        decoding = self.decoding()._replace(
            max_new_tokens=self.settings.max_trace_tokens, temperature=temperature
        )
        traces = []
        for token_ids in [reply.token_ids for reply in self.ask(calls, watched, decoding)]:
            text = self.text_of(token_ids)
            slots = parse_slots(text) if self.settings.trace == "slots" else None
            traces.append(_Trace(spell(slots) if slots else text, slots, self.cut_off(token_ids)))
        return traces
