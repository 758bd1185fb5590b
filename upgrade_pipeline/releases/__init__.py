"""The promoted baseline and its sign-offs: the files in baseline/ and their history."""
