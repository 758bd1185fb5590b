"""Gates: exact rules that each block on their own."""
