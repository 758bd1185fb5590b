"""Detects the language of a text from its script, or from its function words in Latin script."""

import polars as pl

_SCRIPTS = {
    "Japanese": r"[\p{Hiragana}\p{Katakana}]",
    "Chinese": r"\p{Han}",
    "Korean": r"\p{Hangul}",
    "Cyrillic script": r"\p{Cyrillic}",
    "Arabic script": r"\p{Arabic}",
    "Devanagari script": r"\p{Devanagari}",
    "Greek": r"\p{Greek}",
    "Hebrew": r"\p{Hebrew}",
    "Thai": r"\p{Thai}",
}
_MIN_SCRIPT_CHARACTERS = 3
_FUNCTION_WORDS = {
    "English": "the and is are of to what how my you it for with can this that not have do in",
    "Spanish": "el la los las es de del en un una por para con que qué cómo mi está puedo no",
    "French": "le la les des de du en un une est et je pour avec que comment mon ma pas vous",
    "German": "der die das und ist ich nicht ein eine mit wie mein meine kann für von zu den",
    "Portuguese": "os um uma não de do da em para com que como meu minha está posso você",
    "Italian": "il la lo gli di un una che non per con come mio mia sono posso della",
    "Dutch": "het de een en is ik niet van met hoe mijn kan voor wat dat zijn",
}
_MIN_FUNCTION_WORDS = 2


def detect_language(text: pl.Expr, words: pl.Expr) -> pl.Expr:
    """Return the language of `text`, or null if it is unknown. `words` lists its distinct words."""
    scripts = [
        pl.when(text.str.count_matches(pattern) >= _MIN_SCRIPT_CHARACTERS).then(pl.lit(name))
        for name, pattern in _SCRIPTS.items()
    ]
    counts = pl.concat_list(
        words.list.eval(pl.element().is_in(function_words.split())).list.sum()
        for function_words in _FUNCTION_WORDS.values()
    )
    names = dict(enumerate(_FUNCTION_WORDS))
    latin = pl.when(counts.list.max() >= _MIN_FUNCTION_WORDS).then(
        counts.list.arg_max().replace_strict(names, default=None, return_dtype=pl.String)
    )
    return pl.coalesce(*scripts, latin)
