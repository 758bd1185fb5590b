"""One comparison from plan to verdict, and the runner that executes and scores its calls."""
