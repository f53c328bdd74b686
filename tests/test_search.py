"""Search."""


import numpy as np
import pytest

from featcache import InputError
from featcache.features.values import Segment, Transcript
from featcache.media import read_frames
from featcache.search import search
from featcache.search.words import match_words
from tests.conftest import DEMO

# Model-labelled.
CAPTIONS = {
    "big_buck_bunny_small": "a cartoon of a meadow with a stream and trees",
    "flower": "a red flower opening",
    "friday": "a black and white film of people in an office",
    "nasa_13013": "a space telescope in a clean room",
}


@pytest.mark.parametrize(("name", "query"), CAPTIONS.items())
def test_a_description_finds_its_clip(demo_store, name, query):
    hits = search(query, demo_store)
    assert hits[0].id.startswith(name)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_a_picture_match_is_timed_at_a_sampled_frame(demo_store):
    (hit,) = search("a red flower in full bloom", demo_store, top=1)
    assert (hit.matched, hit.text, hit.path) == ("clip", None, str(DEMO / "flower.webm"))
    assert np.abs(read_frames(hit.path).times_seconds - hit.time_seconds).min() < 0.006


@pytest.mark.parametrize("features", [(), ["whisper"], ["clip_speech"]])
def test_words_find_the_moment_they_are_spoken(demo_store, features):
    hit = search("somebody must have stolen the crown jewels", demo_store, features=features)[0]
    assert (hit.id, "jewels" in hit.text, 3 < hit.time_seconds < 5.5) == ("friday.mp4", True, True)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (" ", {}, "empty"),
        ("dog " * 80, {}, "80 tokens"),
        ("a", {"features": ["ast"]}, "Unknown search"),
    ],
)
def test_a_bad_query_is_refused(demo_store, query, options, message):
    with pytest.raises(InputError, match=message):
        search(query, demo_store, **options)


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("The DOGS don't bark.", "dog dont"),
        ("मैं किताब पढ़ता हूँ", "किताब"),
        ("今日は天気がいい", "天気"),
    ],
)
def test_words_match_in_any_script(said, query):
    other = Segment(0, 1, "कि nothing 天")
    transcripts = [Transcript("", "", (other, Segment(4, 5, said))), Transcript("", "", (other,))]
    assert match_words(query, transcripts) == [(1.0, Segment(4, 5, said)), (0.0, other)]
