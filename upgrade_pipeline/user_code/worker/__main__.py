"""Starts the worker by file path, in an interpreter that does not have upgrade_pipeline."""

import sys

if __name__ == "__main__":
    from importlib import import_module
    from os.path import dirname, realpath
    from types import ModuleType

    # The app may have modules with the same names as these, so they get a private package.
    package = sys.modules["_upgrade_pipeline_worker"] = ModuleType("_upgrade_pipeline_worker")
    package.__path__ = [dirname(__file__)]
    sys.path[:] = [entry for entry in sys.path if realpath(entry) != dirname(realpath(__file__))]
    import_module(f"{package.__name__}.startup").main()
