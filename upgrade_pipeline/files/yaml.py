"""A YAML parser that preserves scalar text, tracks lines and rejects duplicate keys and alias
bombs.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.limits import (
    MAX_DEPTH,
    MAX_YAML_BYTES,
    build_depth_error,
    build_size_error,
)

_TAG = "tag:yaml.org,2002:"

# PyYAML follows YAML 1.1, where `no` is false, `007` is 7, `1:30` is 90 and dates are not text.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]{0,99})",
    "float": r"-?((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|-?[1-9][eE][-+][0-9]+|\.nan",
    "merge": r"<<",
}
# Under these keys, `1.10` is an identifier or an answer and must not be parsed as 1.1.
_TEXT_KEYS = re.compile(
    r"(example_|case_)?id|model|dataset_version|tags|slice|category|cluster"
    r"|answer|expected|target|ideal|value"
)
# Values under these keys keep their types: they are passed to the target or compared with its
# output.
_TYPED_KEYS = re.compile(r"inputs?|expect|must_not|params|metadata")
_BYTES_PER_NODE = 24


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        None: [
            (_TAG + scalar_type, re.compile(f"({pattern})$"))
            for scalar_type, pattern in _PLAIN_SCALARS.items()
        ]
    }
    # Allow only JSON-compatible types, because parsed values are hashed and stored as JSON.
    yaml_constructors = {
        tag: constructor
        for tag, constructor in yaml.CSafeLoader.yaml_constructors.items()
        if str(tag).removeprefix(_TAG) not in ("binary", "timestamp", "set", "omap", "pairs")
    }


@dataclass(frozen=True)
class YamlDocument:
    name: str
    value: Any
    root: yaml.Node | None

    def get_location(self, keys: Sequence[str | int]) -> str:
        """Return the file and line of the key path `keys`, or of its nearest existing ancestor."""
        node, line_number = self.root, 1
        for key in keys:
            if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                if key < len(node.value):
                    node = node.value[key]
                    line_number = _get_line_number(node)
            elif isinstance(node, yaml.MappingNode):
                for key_node, value in node.value:
                    if key_node.value == key:
                        node, line_number = value, _get_line_number(key_node)
        return f"{self.name} line {line_number}"


def parse_yaml(text: str, source_name: str) -> YamlDocument:
    """Parse `text` as YAML. A multi-document stream is parsed as a list."""
    try:
        _validate_limits(text, source_name)
        roots = [root for root in yaml.compose_all(text, _Loader) if root.tag != _TAG + "null"]
        if not roots:
            return YamlDocument(source_name, None, None)
        root = roots[0] if len(roots) == 1 else yaml.SequenceNode(_TAG + "seq", roots)
        _normalize_node(root, source_name)
        return YamlDocument(source_name, _Loader("").construct_document(root), root)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's depth limit, hit during lookahead.
            raise build_depth_error(source_name) from None
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" {error.context}" if error.context else ""
        if error.context_mark and error.context_mark.line + 1 != line_number:
            context += f" from line {error.context_mark.line + 1}"
        raise UsageError(
            f"{source_name} line {line_number}: this is not valid YAML ({error.problem}{context}). "
            "Indent with spaces, and put quotes around text that holds : # * @ or brackets."
        ) from None
    except (yaml.YAMLError, ValueError, KeyError) as error:  # `!!int x` and `!!bool x` raise these.
        raise UsageError(
            f"{source_name}: this is not valid YAML ({error}).".replace("\n ", "")
        ) from None


def _get_line_number(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _validate_limits(text: str, source_name: str) -> None:
    """Validate the alias-expanded size and depth of `text` from parser events, without expanding
    it.
    """
    size_bytes = 0
    anchor_dimensions: dict[str | None, tuple[int, int]] = {}  # (size, height) by anchor.
    open_nodes: list[tuple[str | None, int]] = []
    heights = [0]
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchor_dimensions[event.anchor] = (_BYTES_PER_NODE + len(event.value), 0)
            size_bytes += anchor_dimensions[event.anchor][0]
        elif isinstance(event, yaml.CollectionStartEvent):
            # An alias to an unclosed node is recursive and would expand infinitely.
            anchor_dimensions[event.anchor] = (MAX_YAML_BYTES, 0)
            open_nodes.append((event.anchor, size_bytes))
            heights.append(0)
            size_bytes += _BYTES_PER_NODE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = open_nodes.pop()
            anchor_dimensions[anchor] = (size_bytes - size_before, heights.pop() + 1)
            heights[-1] = max(heights[-1], anchor_dimensions[anchor][1])
        elif isinstance(event, yaml.AliasEvent):
            alias_size, height = anchor_dimensions.get(event.anchor, (0, 0))
            size_bytes += alias_size
            heights[-1] = max(heights[-1], height)
        if size_bytes > MAX_YAML_BYTES:
            subject = f"{source_name}, with its aliases expanded,"
            raise build_size_error(subject, MAX_YAML_BYTES, "Use fewer aliases, or JSONL.")
        if len(open_nodes) + heights[-1] > MAX_DEPTH:
            raise build_depth_error(source_name)


def _normalize_node(
    node: yaml.Node, source_name: str, key: str = "", preserve_types: bool = False
) -> None:
    """Reject duplicate keys under `node`, and tag as strings the scalars whose text
    must be kept.
    """
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _normalize_node(item, source_name, key, preserve_types)
    elif isinstance(node, yaml.MappingNode):
        _normalize_keys(node, source_name)
        for key_node, value in node.value:
            _normalize_node(
                value,
                source_name,
                key_node.value,
                preserve_types or bool(_TYPED_KEYS.fullmatch(key_node.value)),
            )
    elif not preserve_types and _TEXT_KEYS.fullmatch(key) and _is_lossy_scalar(node):
        node.tag = _TAG + "str"


def _normalize_keys(mapping: yaml.MappingNode, source_name: str) -> None:
    line_numbers_by_key: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise UsageError(
                f"{source_name} line {_get_line_number(key)}: a key must be text. "
                "Put quotes around text that starts with a brace or a bracket."
            )
        if key.tag == _TAG + "merge":
            continue
        if key.value in line_numbers_by_key:
            raise UsageError(
                f'{source_name} line {_get_line_number(key)}: "{key.value}" is already set on line '
                f"{line_numbers_by_key[key.value]}. Keep one of the two."
            )
        key.tag, line_numbers_by_key[key.value] = _TAG + "str", _get_line_number(key)


def _is_lossy_scalar(node: yaml.Node) -> bool:
    if node.tag == _TAG + "bool":
        return not node.value.islower()
    if node.tag == _TAG + "float" and node.value != ".nan":
        return bool(json.dumps(float(node.value)) != node.value)
    return False
