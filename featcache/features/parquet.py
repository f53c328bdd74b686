"""Small Parquet files, written whole and read with their checksums verified."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from featcache.errors import StoreError


def to_parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True, **options)
    return bytes(sink.getvalue())


def read_parquet(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"Cannot read {path}: {error}") from None


def whole(chunks: pa.ChunkedArray) -> pa.Array:
    """Without a copy if there is one chunk."""
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
