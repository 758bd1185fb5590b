"""The environment variables that describe a shell or a CI run, and do not configure an app.

They count only when the app's own code reads them by name.
"""

from __future__ import annotations

import re

_VOLATILE_NAME = re.compile(
    r"""(?ix)
      (?: GITHUB | RUNNER | ACTIONS | CI | GITLAB | BUILDKITE | CIRCLE | JENKINS | TRAVIS
        | BITBUCKET | CODEBUILD | DAGSTER | UPGRADE_PIPELINE | PYTEST | SSH | XDG | DBUS | TERM
        | ITERM | TMUX | KITTY | WEZTERM | VSCODE | GNOME | SYSTEMD | CONDA | DIRENV | _
      ) (?: _.* )?
    | (?: .*_ )? (?: RUN | BUILD | JOB | PIPELINE | SESSION | INVOCATION | WORKFLOW )
        _ (?: ID | UUID | NUMBER | NUM | ATTEMPT | URL | TAG )
    | PWD | OLDPWD | SHLVL | PATH | PS1 | SHELL | HOSTNAME | COLUMNS | LINES | COLORTERM | DISPLAY
    | WINDOWID | STY | TMPDIR | TEMP | TMP | LC_CTYPE | VIRTUAL_ENV.* | JOURNAL_STREAM
    | ImageVersion | TRACEPARENT | GIT_COMMIT | GIT_BRANCH | __.*
    # The generated workflows set these.
    | MAX_SPEND | MERGE_GROUP_BASE | HAS_CACHE_KEY
    # A rotated credential reaches the same system.
    | .*_ (?: API_KEY | TOKEN | ACCESS_KEY | ACCESS_KEY_ID )
    """
)


def is_volatile_variable(name: str) -> bool:
    return _VOLATILE_NAME.fullmatch(name) is not None
