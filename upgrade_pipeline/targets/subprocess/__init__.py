"""The targets that run in a child process: a Python function, or a command."""
