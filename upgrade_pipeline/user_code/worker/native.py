"""What a compiled extension may read without raising an audit event."""

from __future__ import annotations

from .digests import NATIVE_CODE, NETWORK

_PACKAGES_WITHOUT_IO = frozenset(
    """
    _brotli _cffi_backend aiohttp backports bcrypt chardet charset_normalizer cryptography
    frozenlist google greenlet httptools jiter markupsafe msgpack msgspec multidict orjson ormsgpack
    propcache pydantic pydantic_core rapidfuzz regex rpds simplejson sqlalchemy tiktoken tomli ujson
    uuid_utils websockets wrapt xxhash yaml yarl zstandard
    """.split()  # noqa: SIM905
)
_PACKAGES_WITH_FILE_IO = frozenset(
    """
    PIL _duckdb _polars_runtime_32 _polars_runtime_64 cv2 duckdb faiss h5py hnswlib lxml numpy
    onnxruntime pandas polars pyarrow safetensors scipy sentencepiece sklearn tokenizers torch
    """.split()  # noqa: SIM905
)


def list_extension_access(package: str) -> tuple[str, ...]:
    """Return the unobservable access of an extension in `package`. An unknown one may do both."""
    if package in _PACKAGES_WITHOUT_IO or package.endswith("__mypyc"):
        return ()
    return (NATIVE_CODE,) if package in _PACKAGES_WITH_FILE_IO else (NATIVE_CODE, NETWORK)
