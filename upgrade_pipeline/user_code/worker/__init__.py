"""The process that runs the user's Python functions in the app's own interpreter.

This package imports only the standard library and its own modules, and runs on Python 3.9+.
"""
