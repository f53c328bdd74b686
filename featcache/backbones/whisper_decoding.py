"""Greedy decoding with timestamps, for a batch of windows from any files."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from featcache.backbones.speech_windows import Window
from featcache.backbones.whisper import Memory, Whisper
from featcache.errors import FeatcacheError

NOT_FINITE = (
    "Whisper's logits are not finite. Check its weights, or use --set whisper.precision=exact."
)

_TICK_SECONDS = 0.02
_LATEST_FIRST_TICK = 50
# A phrase repeated this often, over at least this many tokens, is a loop and not speech.
_LOOP_REPEATS, _LOOP_TOKENS, _LONGEST_PHRASE = 3, 18, 40


@dataclass
class Phrase:
    start_seconds: float
    tokens: list[int] = field(default_factory=list)
    end_seconds: float | None = None  # None if decoding stopped inside it


class Loop(NamedTuple):
    """Counts of tokens at the end of the text."""

    length: int
    period: int


@dataclass
class Decoded:
    """What Whisper made of one window, before any judgement of it."""

    language: str
    no_speech_probability: float
    phrases: list[Phrase] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    loop: Loop | None = None  # the repetition that stopped it
    finished: bool = False  # it reached the end token or the end of the sound


class _Best(NamedTuple):
    """The best text token and timestamp of one row, and the log-sums of their kinds."""

    text_logit: float
    text_token: float
    text_sum: float
    end_logit: float
    tick_logit: float
    tick: float
    tick_sum: float


class Row:
    """Whisper's grammar: a timestamp, text, a timestamp, and again, with time never going back."""

    def __init__(self, decoded: Decoded, seconds: float) -> None:
        self.decoded, self._seconds = decoded, seconds
        self._text: list[int] = []
        self._tick = 0

    @property
    def _open(self) -> Phrase | None:
        phrases = self.decoded.phrases
        return phrases[-1] if phrases and phrases[-1].end_seconds is None else None

    def allowed_ticks(self) -> tuple[int, int]:
        if not self.decoded.phrases:
            return 0, _LATEST_FIRST_TICK
        return self._tick + (self._open is not None), 2**30

    def advance(self, best: _Best, first_tick: int) -> int | None:
        """Take the most likely token that the grammar allows. None ends the row."""
        if not math.isfinite(best.text_sum):
            raise FeatcacheError(NOT_FINITE)
        phrase, never = self._open, -math.inf
        text, text_sum = (best.text_logit, best.text_sum) if phrase else (never, never)
        end = best.end_logit if self.decoded.phrases else never
        tick, tick_sum = (
            (never, never) if phrase and not phrase.tokens else (best.tick_logit, best.tick_sum)
        )
        # Timestamps are many and share their probability, so together they outvote one word.
        chosen = tick if tick_sum > max(text, end) else max(text, end)
        top = max(text_sum, end, tick_sum)
        total = top + math.log(sum(math.exp(value - top) for value in (text_sum, end, tick_sum)))
        self.decoded.log_probabilities.append(chosen - total)
        if tick_sum > max(text, end):
            return first_tick + self._tick if self.add_tick(int(best.tick)) else None
        if phrase is None or end >= text:
            self.decoded.finished = True
            return None
        return int(best.text_token) if self.add_text(int(best.text_token)) else None

    def add_text(self, token: int) -> bool:
        """Whether the row goes on, as with `add_tick`."""
        self.decoded.phrases[-1].tokens.append(token)
        self._text.append(token)
        self.decoded.loop = repeated_tail(self._text)
        return self.decoded.loop is None

    def add_tick(self, tick: int) -> bool:
        self._tick, seconds = tick, tick * _TICK_SECONDS
        if self._open is not None:
            self._open.end_seconds = min(seconds, self._seconds)
        elif seconds < self._seconds:
            self.decoded.phrases.append(Phrase(seconds))
        self.decoded.finished = seconds >= self._seconds  # what follows is padding
        return not self.decoded.finished


def repeated_tail(tokens: list[int]) -> Loop | None:
    for period in range(1, min(_LONGEST_PHRASE, len(tokens) // _LOOP_REPEATS) + 1):
        length = period * max(_LOOP_REPEATS, math.ceil(_LOOP_TOKENS / period))
        if length <= len(tokens) and tokens[-length:-period] == tokens[period - length :]:
            return Loop(length, period)
    return None


class GreedyDecoder:
    def __init__(self, model: Whisper, language: str, task: str) -> None:
        self._model, self._language, self._task = model, language, task
        self._end: int = model.config["eos_token_id"]
        self._first_tick: int = model.config["no_timestamps_token_id"] + 1
        device = model.compute.device
        self._suppressed = torch.zeros(self._end, device=device)
        self._suppressed[[t for t in model.config["suppress_tokens"] if t < self._end]] = -math.inf
        self._ticks = torch.arange(model.vocabulary_size - self._first_tick, device=device)

    def __call__(self, windows: list[Window]) -> list[Decoded]:
        memory = self._model.listen([window.samples for window in windows])
        results, logits = self._prompt(memory, len(windows))
        rows = [Row(result, w.seconds) for result, w in zip(results, windows, strict=True)]
        for _ in range(self._model.max_tokens):
            pairs = zip(rows, self._best(logits, rows), strict=True)
            tokens = [row.advance(best, self._first_tick) for row, best in pairs]
            for index in reversed(range(len(rows))):
                if tokens[index] is None:
                    memory.drop(index)
                    rows[index], tokens[index] = rows[-1], tokens[-1]
                    del rows[-1], tokens[-1]
            if not rows:
                break
            logits = self._model.step([token for token in tokens if token is not None], memory)
        return results

    def _prompt(self, memory: Memory, count: int) -> tuple[list[Decoded], Tensor]:
        config = self._model.config
        logits = self._model.step([config["decoder_start_token_id"]] * count, memory)
        # By position, because this token's name differs between checkpoints.
        no_speech = logits.softmax(-1)[:, config["no_timestamps_token_id"] - 1].tolist()
        codes = sorted(config["languages"])
        languages = [self._language if codes else "en"] * count
        if codes:
            if self._language == "auto":
                likeliest = logits[:, [config["languages"][code] for code in codes]].argmax(-1)
                languages = [codes[index] for index in likeliest.tolist()]
            self._model.step([config["languages"][code] for code in languages], memory)
            logits = self._model.step([config["tasks"][self._task]] * count, memory)
        return [Decoded(*pair) for pair in zip(languages, no_speech, strict=True)], logits

    def _best(self, logits: Tensor, rows: list[Row]) -> list[_Best]:
        """All that the rows need of the logits, in one transfer from the device."""
        low, high = torch.tensor([row.allowed_ticks() for row in rows], device=logits.device).T
        barred = (self._ticks < low[:, None]) | (self._ticks > high[:, None])
        ticks = logits[:, self._first_tick :].masked_fill(barred, -math.inf)
        text = logits[:, : self._end] + self._suppressed
        columns = [*text.max(-1), text.logsumexp(-1), logits[:, self._end]]
        columns += [*ticks.max(-1), ticks.logsumexp(-1)]
        return [_Best(*row) for row in torch.stack([c.float() for c in columns], dim=1).tolist()]
