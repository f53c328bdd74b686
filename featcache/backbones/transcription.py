"""Deciding what to believe of Whisper's output, and listening again where it stopped early."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from featcache.backbones.speech_windows import Window
from featcache.backbones.whisper_decoding import Decoded, Phrase
from featcache.features.values import Segment

# Whisper writes text for anything, often confidently. A window is believed if its mean
# log-probability is above the first bound, or above the second where there is doubt: from
# Whisper's no-speech score, or from a detector that heard a voice but is unsure, as with a cough.
_MIN_LOG_PROBABILITY, _MIN_LOG_PROBABILITY_IN_DOUBT = -1.5, -0.7
_DOUBTFUL_NO_SPEECH, _DOUBTFUL_CLARITY = 0.6, 0.65
_TIMING_SLACK_SECONDS = 0.5
_MIN_LEFT_SECONDS = 1.5  # less speech than this after the last phrase is just loose timing
_SKIP_SECONDS = 5.0


@dataclass
class Heard:
    utterances: list[tuple[Segment, str]] = field(default_factory=list)  # each with its language
    no_speech_probability: float = 1.0


class Transcriber:
    """For either engine."""

    def __init__(
        self, decode: Callable[[list[Window]], list[Decoded]], text: Callable[[list[int]], str]
    ) -> None:
        self._decode, self._text = decode, text

    def __call__(self, windows: Sequence[Window]) -> list[Heard]:
        results = [Heard() for _ in windows]
        waiting = list(zip(results, windows, strict=True))
        while waiting:
            decoded = self._decode([window for _, window in waiting])
            rests = [(h, self._take(h, w, d)) for (h, w), d in zip(waiting, decoded, strict=True)]
            waiting = [(heard, rest) for heard, rest in rests if rest is not None]
        return results

    def _take(self, heard: Heard, window: Window, decoded: Decoded) -> Window | None:
        """Add the credible phrases to `heard`. Returns the speech that they leave uncovered."""
        heard.no_speech_probability = min(
            heard.no_speech_probability, decoded.no_speech_probability
        )
        in_doubt = (
            decoded.no_speech_probability > _DOUBTFUL_NO_SPEECH
            or window.clarity < _DOUBTFUL_CLARITY
        )
        bound = _MIN_LOG_PROBABILITY_IN_DOUBT if in_doubt else _MIN_LOG_PROBABILITY
        if statistics.fmean(decoded.log_probabilities) < bound:
            return None
        covered = 0.0
        for phrase in _sound_phrases(decoded, in_doubt, window.seconds):
            start = phrase.start_seconds
            covered = window.seconds if phrase.end_seconds is None else phrase.end_seconds
            text = self._text(phrase.tokens)
            slack = _TIMING_SLACK_SECONDS
            if any(map(str.isalnum, text)) and window.speech_seconds(
                start - slack, covered + slack
            ):
                segment = Segment(
                    window.start_seconds + start, window.start_seconds + covered, text
                )
                heard.utterances.append((segment, decoded.language))
        rest = window.after(covered if covered >= 1 else _SKIP_SECONDS)
        if (in_doubt and not covered) or rest.speech_seconds() < _MIN_LEFT_SECONDS:
            return None
        return rest.after(max(0.0, rest.speech[0][0] - _TIMING_SLACK_SECONDS))


def _sound_phrases(decoded: Decoded, in_doubt: bool, seconds: float) -> list[Phrase]:
    """Those that are complete. Of a loop in clear speech the first round stays: people do repeat
    themselves, and listening again from its end finds the next."""
    phrases = [phrase for phrase in decoded.phrases if phrase.tokens]
    if decoded.loop is None:
        cut_off = phrases and phrases[-1].end_seconds is None and not decoded.finished
        return phrases[:-1] if cut_off else phrases
    surplus = decoded.loop.length - (0 if in_doubt else decoded.loop.period)
    while surplus > 0:
        last = phrases.pop()
        if len(last.tokens) > surplus and not in_doubt:
            end = last.end_seconds or min(seconds, last.start_seconds + _SKIP_SECONDS)
            phrases.append(Phrase(last.start_seconds, last.tokens[:-surplus], end))
        surplus -= len(last.tokens)
    return phrases
