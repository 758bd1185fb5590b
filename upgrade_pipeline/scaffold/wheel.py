"""Repacks the installed package as a wheel, which the workflows install: it is not on PyPI."""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

_WHEEL_DIRECTORY = Path(".github/upgrade-pipeline")
# In an editable install, these subpackages are outside the directory of their parent package.
_PACKAGES = (
    "upgrade_pipeline",
    "upgrade_pipeline.assets",
    "upgrade_pipeline.dbt_style_sql",
    "upgrade_pipeline.sensors",
)
_WHEEL_METADATA = (
    b"Wheel-Version: 1.0\nGenerator: upgrade-pipeline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def write_wheel(project_directory: Path) -> Path | None:
    """Return the path of the new wheel, or None if `project_directory` already has a wheel."""
    output_directory = project_directory / _WHEEL_DIRECTORY
    if any(output_directory.glob("*.whl")):
        return None
    installed = distribution("upgrade-pipeline")
    stem = f"upgrade_pipeline-{installed.version}"
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    entry_points = installed.read_text("entry_points.txt") or ""
    members = dict(_read_package_files()) | {
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/entry_points.txt": entry_points.encode(),
        f"{stem}.dist-info/WHEEL": _WHEEL_METADATA,
    }
    if license_text := installed.read_text("licenses/LICENSE"):
        members[f"{stem}.dist-info/licenses/LICENSE"] = license_text.encode()
    record_name = f"{stem}.dist-info/RECORD"
    record = "".join(_format_record_row(name, content) for name, content in members.items())
    members[record_name] = f"{record}{record_name},,\n".encode()

    output_directory.mkdir(parents=True, exist_ok=True)
    wheel_path = output_directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return wheel_path


def _read_package_files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"{package} is not installed.", name=package)
        directory = Path(spec.origin).parent
        for path in sorted(directory.rglob("*")):
            relative_path = path.relative_to(directory)
            if path.is_file() and "__pycache__" not in relative_path.parts:
                yield Path(*package.split("."), relative_path).as_posix(), path.read_bytes()


def _format_record_row(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"
