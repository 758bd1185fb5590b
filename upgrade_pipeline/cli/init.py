"""The `init` command."""

from pathlib import Path

from upgrade_pipeline.cli.common import (
    DEFAULT_CONFIG,
    ConfigPath,
    DirectoryArgument,
    print_stderr,
)


def init(directory: DirectoryArgument = None, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Write a project that runs as it is, to adapt to your app. Overwrites nothing."""
    from upgrade_pipeline.scaffold.app_environment import find_app_environment
    from upgrade_pipeline.scaffold.projects import build_starter_files, write_missing_files
    from upgrade_pipeline.scaffold.wheel import write_wheel

    directory = directory or config.parent
    environment = find_app_environment(directory)
    files = build_starter_files(config.name, environment)
    existing_files = write_missing_files(directory, files)
    for name in sorted(files):
        print_stderr(f"  {'kept ' if name in existing_files else 'wrote'} {directory / name}")
    if wheel_path := write_wheel(directory):
        print_stderr(f"  wrote {wheel_path}")
    if environment and Path(config.name) not in existing_files:
        print_stderr(f"\nThe target runs in {environment.path} (Python {environment.version}).")
    print_stderr(f"\nNext: upgrade-pipeline run --config {directory / config.name}")
