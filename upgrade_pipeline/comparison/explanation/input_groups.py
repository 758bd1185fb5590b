"""Groups of cases by their inputs. No score is read, so the groups cannot bias the tests."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from upgrade_pipeline.comparison.explanation.groups import MIN_GROUP_SIZE, Group, iter_text_batches
from upgrade_pipeline.comparison.explanation.languages import detect_language
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.domain.case import RECORDED_KEY
from upgrade_pipeline.domain.json_values import (
    convert_to_list,
    convert_to_text,
    is_number,
    join_text_values,
    parse_json,
)
from upgrade_pipeline.domain.results import TEXT_REFERENCE
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Indices

_MAX_TEXT_LENGTH = 1_000
_MAX_VALUE_LENGTH = 40
_MAX_CATEGORICAL_NUMBERS = 12
_TAIL_FRACTIONS = (0.05, 0.1, 0.25, 0.5)
_WORD_PATTERN = r"\p{Han}{2}|\p{L}[\p{L}\p{M}]{1,29}"
_EMAIL_PATTERN = r"\S+@\S+"
_MAX_WORD_COUNT = 2_000
_MAX_QUOTED_WORDS = 3
# Below this size a topic has too few cases to pass the tests, and scikit-learn is not imported.
_MIN_CASES_FOR_TOPICS = 400
_MIN_CASES_PER_TOPIC = 25
_TOPIC_COUNTS = (8, 16, 32)
_GENERIC_TOPIC = "The inputs share a topic"


class InputGroups(NamedTuple):
    """The families of the search, from the most precise descriptions to the least."""

    attributes: list[Group]
    words: list[Group]
    topics: list[Group]


def build_input_groups(outcomes: Outcomes) -> InputGroups:
    texts, fields = _read_inputs(outcomes)
    texts = texts.with_columns(
        words=pl.col("text").str.to_lowercase().str.extract_all(_WORD_PATTERN).list.unique()
    )
    attributes = [
        *_generate_slice_groups(outcomes.cases),
        *_generate_field_groups(fields),
        *_generate_language_groups(texts),
        *_generate_length_groups(texts),
    ]
    families = attributes, list(_generate_word_groups(texts)), list(_generate_topic_groups(texts))
    return InputGroups(*(_drop_redundant(groups, outcomes.cases.height) for groups in families))


type _Fields = dict[str, list[tuple[int, Any]]]
"""The row and value of each short scalar in the metadata and inputs, by field name."""


def _read_inputs(outcomes: Outcomes) -> tuple[pl.DataFrame, _Fields]:
    """Return the `row`, truncated `text` and full `length` of each input, and the fields."""
    texts, fields = [], defaultdict(list)
    cases = outcomes.cases.select("row", "inputs", "metadata", *TEXT_REFERENCE).filter(
        pl.any_horizontal(pl.col("inputs", "metadata", "text_part").is_not_null())
    )
    for batch in iter_text_batches(cases):
        documents = outcomes.results.load_case_text(batch).select("row", "inputs", "metadata")
        for row, inputs_json, metadata_json in documents.iter_rows():
            inputs, metadata = parse_json(inputs_json or "{}"), parse_json(metadata_json or "{}")
            if text := join_text_values(inputs).strip():
                texts.append((row, text[:_MAX_TEXT_LENGTH], len(text)))
            for name, value in (*_iter_fields(metadata), *_iter_fields(inputs)):
                fields[name].append((row, value))
    schema = {"row": pl.Int64, "text": pl.String, "length": pl.Int64}
    frame = pl.DataFrame(texts, pl.Schema(schema), orient="row").sort("row")
    return frame.with_columns(pl.col("text").str.replace_all(_EMAIL_PATTERN, " ")), fields


def _iter_fields(document: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items() if isinstance(document, dict) else ():
        if key == RECORDED_KEY:
            continue
        yield from _iter_fields(value, f"{prefix}{key}.")
        for item in convert_to_list(value):
            if isinstance(item, int | float) or (
                isinstance(item, str) and 0 < len(item) <= _MAX_VALUE_LENGTH
            ):
                yield prefix + key, item


def _generate_slice_groups(cases: pl.DataFrame) -> Iterator[Group]:
    for name, rows in _group_rows(cases.select("row", "slices").explode("slices"), "slices"):
        yield Group("slice", f'The case is in the slice "{name}"', "The cases share a slice", rows)


def _generate_field_groups(fields: _Fields) -> Iterator[Group]:
    generic_description = "The cases share a value of one field"
    for name, entries in sorted(fields.items()):
        rows, values = zip(*entries, strict=True)
        if all(map(is_number, values)) and len(set(values)) > _MAX_CATEGORICAL_NUMBERS:
            for bound, tail_rows in _generate_tails(np.array(rows), np.array(values, np.float64)):
                yield Group("field", f"{name} is {bound}", generic_description, tail_rows)
            continue
        frame = pl.DataFrame({"row": rows, "value": list(map(convert_to_text, values))})
        for value, value_rows in _group_rows(frame, "value"):
            yield Group("field", f'{name} is "{value}"', generic_description, value_rows)


def _generate_language_groups(texts: pl.DataFrame) -> Iterator[Group]:
    languages = texts.select("row", language=detect_language(pl.col("text"), pl.col("words")))
    groups = _group_rows(languages, "language")
    for language, rows in groups:
        # The rest of a set in one language is only the texts that were too short to classify.
        if len(groups) > 1 or 2 * len(rows) < texts.height:
            description = f"The input is in {language}"
            yield Group("language", description, description, rows)


def _generate_length_groups(texts: pl.DataFrame) -> Iterator[Group]:
    lengths = texts["length"].to_numpy().astype(np.float64)
    for bound, rows in _generate_tails(texts["row"].to_numpy(), lengths):
        description = f"The input's length is {bound} characters"
        yield Group("length", description, description, rows)


def _generate_tails(rows: Indices, values: Floats) -> Iterator[tuple[str, Indices]]:
    """Yield the text of a bound, and the `rows` whose `values` are within it."""
    for fraction in _TAIL_FRACTIONS if len(values) else ():
        high = np.quantile(values, 1 - fraction, method="higher")
        low = np.quantile(values, fraction, method="lower")
        yield f"at least {high:,.10g}", np.unique(rows[values >= high])
        yield f"at most {low:,.10g}", np.unique(rows[values <= low])


def _generate_word_groups(texts: pl.DataFrame) -> Iterator[Group]:
    """Yield a group for each frequent word. Words that occur in the same cases share one."""
    occurrences = texts.select("row", "words").explode("words")
    groups = _group_rows(occurrences, "words")
    groups = [(word, rows) for word, rows in groups if 2 * len(rows) <= texts.height]
    words_by_rows = defaultdict(list)
    for word, rows in sorted(groups, key=lambda group: -len(group[1]))[:_MAX_WORD_COUNT]:
        words_by_rows[rows.tobytes()].append(word)
    for row_bytes, words in words_by_rows.items():
        description = f"The input contains {_quote_words(sorted(words, key=len, reverse=True))}"
        yield Group("word", description, _GENERIC_TOPIC, np.frombuffer(row_bytes, np.intp))


def _generate_topic_groups(texts: pl.DataFrame) -> Iterator[Group]:
    if texts.height < _MIN_CASES_FOR_TOPICS:
        return
    from upgrade_pipeline.statistics.topics import find_topics_at_scales

    counts = [count for count in _TOPIC_COUNTS if count * _MIN_CASES_PER_TOPIC <= texts.height]
    rows = texts["row"].to_numpy()
    for topics in find_topics_at_scales(texts["text"].to_list(), counts):
        for label, terms in enumerate(topics.terms):
            description = f"The input is on the topic of {_quote_words(terms)}"
            yield Group("topic", description, _GENERIC_TOPIC, rows[topics.labels == label])


def _group_rows(frame: pl.DataFrame, column: str) -> list[tuple[str, Indices]]:
    """Return each frequent value of `column`, in sorted order, with its rows."""
    groups = (
        frame.drop_nulls(column)
        .group_by(column)
        .agg(pl.col("row").unique().sort())
        .filter(pl.col("row").list.len() >= MIN_GROUP_SIZE)
        .sort(column)
    )
    return [
        (value, rows.to_numpy().astype(np.intp))
        for value, rows in zip(groups[column], groups["row"], strict=True)
    ]


def _quote_words(words: list[str]) -> str:
    return ", ".join(f'"{word}"' for word in words[:_MAX_QUOTED_WORDS])


def _drop_redundant(groups: list[Group], case_count: int) -> list[Group]:
    """Return the first of `groups` for each set of rows that is large enough on both sides."""
    groups_by_rows: dict[bytes, Group] = {}
    for group in groups:
        if MIN_GROUP_SIZE <= len(group.rows) <= case_count - MIN_GROUP_SIZE:
            groups_by_rows.setdefault(group.rows.tobytes(), group)
    return list(groups_by_rows.values())
