import pyarrow as pa
import pytest
from pyarrow import parquet

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.tables import read_frame, read_rows


def build_repeated_strings(count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), ["x" * 100_000])


@pytest.mark.parametrize(
    "build_column",
    [
        lambda strings: strings,
        lambda strings: pa.StructArray.from_arrays([strings], ["question"]),
        lambda strings: pa.ListArray.from_arrays([0, len(strings)], strings),
    ],
)
@pytest.mark.parametrize("read", [read_frame, lambda path: next(read_rows(path))])
def test_small_file_that_decodes_to_gigabytes_is_refused(tmp_path, build_column, read):
    path = tmp_path / "cases.parquet"
    table = pa.table({"inputs": build_column(build_repeated_strings(60_000))})
    parquet.write_table(table, path, compression="zstd", store_schema=False)
    with pytest.raises(UsageError, match="decoded, is over the limit of 512 MB"):
        read(path)


def test_repeated_strings_under_the_limit_are_read(tmp_path):
    path = tmp_path / "cases.parquet"
    strings = pa.DictionaryArray.from_arrays([0] + [1] * 9_999, ["x" * 100_000, "y"])
    parquet.write_table(pa.table({"input": strings}), path, store_schema=False)
    assert read_frame(path).height == 10_000
