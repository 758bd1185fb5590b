"""The rules that a proposed prompt must satisfy before any call is made with it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from upgrade_pipeline.domain.case import Case
from upgrade_pipeline.evaluators.fields import get_reference_answers
from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.targets.template import list_placeholders

_MIN_LENGTH_ALLOWANCE = 1000
_APP_PLACEHOLDER_PATTERN = re.compile(r"\$[A-Za-z_]\w*|%\(\w+\)[sdr]")
_LIST_NUMBER_PATTERN = re.compile(r"^\s*\d+[.)]\s", re.MULTILINE)
_MIN_DISTINCTIVE_ANSWER_LENGTH = 5
_MAX_SHORT_ANSWER_COUNT = 4
_MIN_DISTINCTIVE_INPUT_LENGTH = 12
_MIN_LABEL_SHARE = 0.05
_MIN_LABEL_COUNT = 3


class _AnswerKey(NamedTuple):
    """One accepted answer of a case, and the case's input strings, all normalized."""

    answer: str
    inputs: list[str]


class PromptConstraints:
    def __init__(self, original: str, cases: Iterable[Case], max_length: int | None) -> None:
        """`cases` must exclude the test split, which must not influence the selection."""
        self.max_length = max_length or len(original) + max(len(original), _MIN_LENGTH_ALLOWANCE)
        self.placeholders = _find_placeholders(original)
        self._original = _normalize_text(original)
        self._answer_keys: list[_AnswerKey] = []
        case_count = 0
        for case in cases:
            case_count += 1
            inputs = [
                text
                for text in map(_normalize_text, _iterate_strings(case.inputs))
                if len(text.strip()) >= _MIN_DISTINCTIVE_INPUT_LENGTH and text not in self._original
            ]
            answers = filter(str.strip, map(_normalize_text, get_reference_answers(case)))
            self._answer_keys += [_AnswerKey(answer, inputs) for answer in answers]
        label_count = max(_MIN_LABEL_COUNT, _MIN_LABEL_SHARE * case_count)
        answer_counts = Counter(key.answer for key in self._answer_keys)
        self._labels = {answer for answer, count in answer_counts.items() if count >= label_count}

    def find_violation(self, prompt: str) -> str | None:
        """Return the first rule that `prompt` breaks, as a clause, or None if it breaks none."""
        placeholders = _find_placeholders(prompt)
        if not prompt.strip():
            return "it is empty"
        if missing := sorted(self.placeholders - placeholders):
            return f"it drops the placeholder {format_list(missing)}"
        if added := sorted(placeholders - self.placeholders):
            return f"it adds the placeholder {format_list(added)}"
        if len(prompt) > self.max_length:
            return f"it has {len(prompt):,} characters, above the limit of {self.max_length:,}"
        return "it copies a case's answer" if self._has_copied_answer(prompt) else None

    def _has_copied_answer(self, prompt: str) -> bool:
        """Class labels and short answers occur in ordinary instructions, so need more evidence."""
        text = _normalize_text(_LIST_NUMBER_PATTERN.sub("", prompt))
        matches = [key for key in self._answer_keys if key.answer in text]
        if any(case_input in text for key in matches for case_input in key.inputs):
            return True
        answers = {key.answer for key in matches if key.answer not in self._original} - self._labels
        return len(answers) > _MAX_SHORT_ANSWER_COUNT or any(
            len(answer.strip()) >= _MIN_DISTINCTIVE_ANSWER_LENGTH for answer in answers
        )


def _find_placeholders(prompt: str) -> set[str]:
    return {*list_placeholders(prompt), *_APP_PLACEHOLDER_PATTERN.findall(prompt)}


def _normalize_text(text: str) -> str:
    """Return the case-folded words of `text` between spaces, so that `in` matches whole words.

    Each CJK character is a word, since those scripts have no separator.
    """
    words = re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold())
    return f" {' '.join(words)} "


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
