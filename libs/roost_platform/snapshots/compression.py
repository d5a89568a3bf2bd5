"""zstd, alone or against a base: the files of the golden snapshot that a task began as, end to end.

Most of a runner's memory stays as it was there, and much of the rest resembles it. A base holds nothing of any task.
"""

import zstandard

_ALONE = zstandard.ZstdCompressionParameters.from_level(1)
# zstd looks at only as much of a dictionary as its hash table and its window reach.
_AGAINST_A_BASE = zstandard.ZstdCompressionParameters.from_level(
    6, window_log=24, hash_log=20, chain_log=16, search_log=2, min_match=6
)


class Base:
    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.dictionary = zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        # Both tables are built now, so that threads only read them.
        self.dictionary.precompute_compress(compression_params=_AGAINST_A_BASE)
        zstandard.ZstdDecompressor(self.dictionary)


def compress(data: bytes, base: Base | None) -> bytes:
    if base is None:
        return zstandard.ZstdCompressor(compression_params=_ALONE).compress(data)
    return zstandard.ZstdCompressor(dict_data=base.dictionary, compression_params=_AGAINST_A_BASE).compress(data)


def decompress(frame: bytes, base: Base | None) -> bytes:
    return zstandard.ZstdDecompressor(base.dictionary if base else None).decompress(frame)
