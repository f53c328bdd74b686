"""A stage's models and decoders, loaded once for any number of shards."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from featcache.extraction.jobs import Reader, Result
from featcache.extraction.readers import Inputs
from featcache.extraction.runs import StageTimes
from featcache.extraction.shards import Shard
from featcache.extraction.stages import usable_cores
from featcache.media.process import DecoderProcess
from featcache.teachers import teacher_of

_MAX_DECODERS = 32
_MAX_THREADS_A_DECODER = 8


class Models:
    def __init__(self, shard: Shard, threads: int | None = None) -> None:
        """`threads` overrides torch's own choice."""
        started = time.perf_counter()
        self._decoders: list[DecoderProcess] = []
        try:
            self._start_decoders(shard)  # they start up while the models load
            import torch

            from featcache.backbones.compute import choose_device, true_float32
            from featcache.extraction.lanes import Lanes
            from featcache.teachers.precision import load_runner

            if threads:
                torch.set_num_threads(threads)
            device = choose_device(shard.device)
            with true_float32():
                self._runners = {
                    key: load_runner(shard.store, spec, device) for key, spec in shard.specs.items()
                }
        except BaseException:
            self.close()
            raise
        self._reads = {key: teacher_of(spec).reads for key, spec in shard.specs.items()}
        self._lanes = Lanes.on(device, any(runner.one_lane for runner in self._runners.values()))
        self._loading_seconds = time.perf_counter() - started
        self.times = StageTimes()  # of the last shard

    def _start_decoders(self, shard: Shard) -> None:
        files = np.count_nonzero(shard.rows_per_item()) if shard.reads_media else 0
        while len(self._decoders) < min(usable_cores(), _MAX_DECODERS, int(files)):
            self._decoders.append(DecoderProcess())

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().close()

    @contextlib.contextmanager
    def running(
        self, shard: Shard, save: Callable[[], None] = lambda: None
    ) -> Iterator[Iterator[list[Result]]]:
        """Finished rows, at least once a second. On the way out, however it comes, the work is
        stopped and `save` is called before the threads are waited for."""
        from featcache.backbones.compute import true_float32
        from featcache.extraction.pipeline import Pipeline

        started, pipeline = time.perf_counter(), Pipeline(self._runners, self._lanes)
        self._start_decoders(shard)
        decoded = sum(decoder.cpu_seconds for decoder in self._decoders)
        with contextlib.ExitStack() as stack:
            stack.enter_context(true_float32())
            stack.enter_context(self._lanes.sharing_threads())
            stack.callback(pipeline.join)
            stack.callback(lambda: None if pipeline.finished else self.close())  # mid-request
            stack.callback(save)
            stack.callback(pipeline.stop)
            yield pipeline.run(shard.jobs(), self._readers(shard))
            decoded = sum(decoder.cpu_seconds for decoder in self._decoders) - decoded
        self.times = StageTimes(
            loading=self._loading_seconds,
            decoding=decoded,
            running=time.perf_counter() - started,
            inference=pipeline.inference_seconds,
        )
        self._loading_seconds = 0.0

    def _readers(self, shard: Shard) -> list[Reader]:
        inputs = Inputs(shard, self._reads)
        if not self._decoders:
            return [inputs.read]
        threads = min(usable_cores() // len(self._decoders), _MAX_THREADS_A_DECODER)
        return [partial(inputs.read, decoder=each, threads=threads) for each in self._decoders]
