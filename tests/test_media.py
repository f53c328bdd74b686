import itertools
import socket
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache.media import MediaError, read_audio, read_frames, scan, source, sparse, video
from featcache.media.decode import decode
from featcache.media.hdr import to_sdr
from featcache.media.requests import Frame, Request, Sampling, Sound
from tests.conftest import DEMO
from tests.making import tone, write_audio, write_video, write_wav

FRAMES = 90
ENCODINGS = {
    "pyramid.mp4": ("libx264", {"x264-params": "bframes=5:b-adapt=0:b-pyramid=normal"}),
    "open_gop.mkv": ("libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
    "open_gop.ts": ("libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
    "refresh.mp4": ("libx264", {"x264-params": "intra-refresh=1"}),
    "reordered.avi": ("libx264", {"x264-params": "bframes=3:b-adapt=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "log-level=none:open-gop=1"}),
    "vp9.webm": ("libvpx-vp9", {"cpu-used": "8"}),
    "vp8.webm": ("libvpx", {"auto-alt-ref": "1", "lag-in-frames": "8"}),
    "mpeg4.mp4": ("mpeg4", {"bf": "2"}),
    "raw.h264": ("libx264", {}),
}


def full_decode(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    paths = [write_video(folder / n, 1, FRAMES, *encoding) for n, encoding in ENCODINGS.items()]
    return {path.name: (path, full_decode(path)) for path in paths}.__getitem__


@pytest.mark.parametrize(
    "name, large",
    [(name, large) for name in ENCODINGS if name != "raw.h264" for large in (False, True)]
    + [(name, "by its header") for name in ENCODINGS if name.endswith(".mp4")],
)
@given(count=st.integers(1, 100), start=st.integers(0, 80), length=st.integers(1, 120))
def test_sampled_frames_equal_those_of_a_full_decode(encoded, name, large, count, start, length):
    path, every = encoded(name)
    with pytest.MonkeyPatch.context() as patch:
        if large:  # the path of files too large to hold: seek, and read again
            patch.setattr(scan, "_HOLD_BYTES", 0)
            patch.setattr(sparse, "_SEEK_BEYOND_PACKETS", 5)
        if large == "by its header":
            patch.setattr(scan, "_LONG_FRAMES", 0)
        source._last_scan.clear()
        frames = read_frames(
            path, count, start_seconds=start / 10, end_seconds=(start + length) / 10
        )
    shown = min(start + length, FRAMES) - start
    numbers = [start + int(Fraction(2 * i + 1, 2 * count) * shown) for i in range(count)]
    assert frames.status == "ok"
    assert np.allclose(frames.times_seconds, np.array(numbers) / 10)
    assert np.array_equal(frames.pixels, every[numbers])


def test_a_stream_without_timestamps_is_still_sampled_evenly(encoded):
    path, every = encoded("raw.h264")
    assert np.array_equal(read_frames(path, 9).pixels, every[5::10])


def test_few_frames_of_a_long_video_decode_few_packets(encoded, monkeypatch):
    packets, real = [], source.Pass.decode
    monkeypatch.setattr(source.Pass, "decode", lambda self, p: packets.append(p) or real(self, p))
    monkeypatch.setattr(video, "_sequential", None)
    read_frames(encoded("pyramid.mp4")[0], 2)
    assert 2 <= len(packets) <= 2 * 13


@pytest.mark.parametrize("encoding", ["pyramid.mp4", "hevc.mp4"])
def test_a_long_mp4_is_read_by_its_header_unless_it_is_cut(tmp_path, monkeypatch, encoding):
    path = tmp_path / "a.mp4"
    write_video(path, 1, FRAMES, *ENCODINGS[encoding], tone(9), muxer={"movflags": "faststart"})
    frames, sound = read_frames(path), read_audio(path, start_seconds=4)
    monkeypatch.setattr(scan, "_LONG_FRAMES", 0)

    with monkeypatch.context() as patch:
        patch.setattr(source, "scan_file", None)
        assert np.array_equal(read_frames(path).pixels, frames.pixels)
        assert np.allclose(read_frames(path).times_seconds, frames.times_seconds)
        assert np.allclose(read_audio(path, start_seconds=4).samples, sound.samples, atol=1e-3)
    path.write_bytes(path.read_bytes()[:-30])
    assert read_frames(path).status == "damaged"


@pytest.mark.parametrize("packets", range(60, 68))
def test_a_long_mp4_that_lost_its_last_b_frames_is_read_as_a_short_one(
    encoded, tmp_path, monkeypatch, packets
):
    with av.open(encoded("pyramid.mp4")[0]) as whole, av.open(tmp_path / "a.mp4", "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0])
        for packet in itertools.islice(whole.demux(video=0), packets):
            packet.stream = stream
            cut.mux(packet)
    expected = read_frames(tmp_path / "a.mp4", 3)
    monkeypatch.setattr(scan, "_LONG_FRAMES", 0)

    assert np.allclose(read_frames(tmp_path / "a.mp4", 3).times_seconds, expected.times_seconds)


def test_per_second_sampling_gives_one_frame_a_second_up_to_the_limit(encoded):
    path = encoded("open_gop.mkv")[0]
    assert np.allclose(read_frames(path, 12, sampling="per_second").times_seconds, range(9))
    assert np.allclose(read_frames(path, 3, sampling="per_second").times_seconds, [0, 4, 8])


@pytest.mark.parametrize(
    ("degrees", "flip", "expected"),
    [
        (90, False, lambda x: np.rot90(x, 1, (1, 2))),
        (-90, False, lambda x: np.rot90(x, -1, (1, 2))),
        (180, False, lambda x: x[:, ::-1, ::-1]),
        (0, True, lambda x: x[:, :, ::-1]),
    ],
)
def test_frames_are_turned_as_the_file_asks(tmp_path, degrees, flip, expected):
    path = write_video(
        tmp_path / "a.mp4", frames=2, prepare=lambda s: s.set_display_rotation(degrees, flip)
    )
    assert np.array_equal(read_frames(path, 2).pixels, expected(full_decode(path)))


def test_pixels_are_made_square_unless_asked_not_to(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "a.mp4", frames=2, prepare=widen)
    assert read_frames(path, 2).pixels.shape == (2, 64, 144, 3)
    assert np.array_equal(read_frames(path, 2, square_pixels=False).pixels, full_decode(path))


def test_joined_broadcast_files_play_straight_through(tmp_path):
    parts = [write_video(tmp_path / f"{n}.ts", n, 40, sound=tone(4)) for n in (1, 2)]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_frames(tmp_path / "joined.ts", 8)
    assert np.array_equal(frames.pixels, np.concatenate([full_decode(p)[5::10] for p in parts]))
    assert frames.status == "ok"
    assert len(read_audio(tmp_path / "joined.ts").samples) == pytest.approx(8 * 16000, rel=0.05)


def test_a_recording_that_starts_inside_a_gop_counts_from_its_first_whole_frame(tmp_path):
    data = write_video(tmp_path / "whole.ts", frames=60, options={"sc_threshold": "0"}).read_bytes()
    (tmp_path / "late.ts").write_bytes(data[len(data) // 188 // 3 * 188 :])
    every = full_decode(tmp_path / "late.ts")
    frames = read_frames(tmp_path / "late.ts", len(every))
    assert 0 < len(every) < 60
    assert (frames.status, frames.times_seconds[0]) == ("ok", 0)
    assert np.array_equal(frames.pixels, every)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_video_is_damaged(tmp_path, name):
    path = write_video(
        tmp_path / name, frames=200, muxer={"movflags": "faststart"} if "mp4" in name else {}
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames = read_frames(path)
    assert frames.status == "damaged"
    assert 2 < frames.times_seconds[-1] < 16


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3")]
)
def test_cut_audio_is_damaged(tmp_path, name, codec):
    path = write_audio(tmp_path / name, tone(20), codec)
    assert read_audio(path).status == "ok"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4 * 2])
    assert read_audio(path).status == "damaged"


def test_an_mp3_with_a_trailing_tag_and_a_piped_wav_are_whole(tmp_path):
    mp3, wav = (
        write_audio(tmp_path / "a.mp3", tone(3), "mp3"),
        write_wav(tmp_path / "a.wav", tone(3)),
    )
    mp3.write_bytes(mp3.read_bytes() + b"LYRICSBEGIN" + b"x" * 300)
    data = bytearray(wav.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    wav.write_bytes(data)
    assert [read_audio(path).status for path in (mp3, wav)] == ["ok", "ok"]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.mp4"])
def test_a_span_of_sound_is_that_part_of_the_whole(tmp_path, monkeypatch, name, large):
    chirp = 0.4 * np.sin(2 * np.pi * 40 * np.linspace(0, 20, 20 * 16000) ** 2)
    codecs = {"a.wav": "pcm_s16le", "a.flac": "flac", "a.mp3": "mp3", "a.ogg": "libopus"}
    path = tmp_path / name
    write_audio(path, chirp, codecs[name]) if name in codecs else write_video(
        path, 0, 200, sound=chirp
    )
    if large:
        monkeypatch.setattr(scan, "_HOLD_BYTES", 0)
    whole, part = read_audio(path), read_audio(path, start_seconds=12.25, end_seconds=15)
    first = round((12.25 - whole.start_seconds) * 16000)
    assert (part.start_seconds, len(part.samples)) == (12.25, 44000)
    assert np.abs(part.samples - whole.samples[first : first + 44000]).max() < 0.05


@pytest.mark.parametrize("count", [3, 8, 9, 32])
def test_every_channel_is_heard_and_none_clips(tmp_path, count):
    def peak(gains):
        with wave.open(str(tmp_path / "a.wav"), "wb") as file:
            file.setparams((count, 2, 44100, 0, "NONE", ""))
            file.writeframes((np.outer(tone(1, 44100), gains) * 32767).astype("<i2").tobytes())
        return read_audio(tmp_path / "a.wav").samples.max()

    assert peak(np.ones(count)) == pytest.approx(0.4, abs=0.01)
    assert peak(np.eye(count)[2]) == pytest.approx(0.4 / count, rel=0.03)


def test_a_span_well_before_a_cut_is_whole(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", frames=300, sound=tone(30), muxer={"max_interleave_delta": "0"}
    )
    path.write_bytes(path.read_bytes()[:-3000])
    for read in (read_frames, read_audio):
        assert read(path, start_seconds=5, end_seconds=8).status == "ok"
        assert read(path, start_seconds=25, end_seconds=30).status == "damaged"


def test_one_request_serves_several_samplings_and_rates():
    path, few, many = str(DEMO / "friday.mp4"), Sampling(3), Sampling(9)
    pieces = list(decode(Request(path, (few, many), (16000, 48000))))
    for sampling in (few, many):
        frames = [p.pixels for p in pieces if isinstance(p, Frame) and sampling in p.slots]
        assert np.array_equal(frames, read_frames(path, sampling.num_frames).pixels)
    for rate in (16000, 48000):
        blocks = [p.samples for p in pieces if isinstance(p, Sound) and p.sample_rate == rate]
        assert np.array_equal(np.concatenate(blocks), read_audio(path, rate).samples)


def test_absent_streams_and_spans_say_so(tmp_path):
    mute, song = write_video(tmp_path / "a.mp4"), write_wav(tmp_path / "a.wav", tone(1))
    for read, status in [
        (lambda: read_audio(mute), "no_audio"),
        (lambda: read_frames(song), "no_video"),
        (lambda: read_frames(mute, start_seconds=3), "no_video"),
        (lambda: read_audio(song, start_seconds=3), "no_audio"),
        (lambda: read_frames(tmp_path / "gone.mp4"), "missing"),
    ]:
        with pytest.raises(MediaError) as raised:
            read()
        assert raised.value.status == status


def test_a_playlist_posing_as_a_video_opens_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        scripts = [
            playlist.format(url),
            playlist.format("other.ts"),
            "ffconcat version 1.0\nfile other.ts\n",
        ]
        for script in scripts:
            for name in ("a.mp4", "a.m3u8"):
                (tmp_path / name).write_text(script)
                with pytest.raises(MediaError, match="not a media file"):
                    read_frames(name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@given(seed=st.integers(0, 10**6), name=st.sampled_from(sorted(ENCODINGS)))
def test_flipped_bytes_give_an_outcome_and_never_a_bug(encoded, seed, name):
    path, random = encoded(name)[0], np.random.default_rng(seed)
    data = np.frombuffer(path.read_bytes(), np.uint8).copy()
    data[random.integers(0, len(data), 12)] = random.integers(0, 256, 12)
    broken = path.with_name(f"broken-{name}")
    broken.write_bytes(data)
    *pieces, report = decode(Request(str(broken), (Sampling(4),), (16000,)))
    assert (report.video.status in ("ok", "damaged")) == any(isinstance(p, Frame) for p in pieces)


def test_pq_reference_white_is_near_white_and_highlights_do_not_clip():
    signals = np.array([0, 0.38, 0.58, 0.65, 0.75])  # 0, 26, 203, 390 and 1,000 nits
    greys = to_sdr((signals[None, :, None] * 65535).astype(np.uint16).repeat(3, 2), 16, 9)[0, :, 0]
    assert greys[0] == 0 and abs(int(greys[1]) - 108) <= 2
    assert 230 < greys[2] < greys[3] < greys[4]
