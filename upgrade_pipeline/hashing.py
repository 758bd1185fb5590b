"""Content hashes that are independent of key order."""

from hashlib import blake2b

import orjson


def compute_content_hash(*parts: object) -> str:
    serialized = orjson.dumps(
        parts, default=str, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    )
    return blake2b(serialized, digest_size=12).hexdigest()
