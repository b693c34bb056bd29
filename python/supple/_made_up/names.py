"""What the names of inputs and dims say."""

import re


def words_of(name: str) -> set[str]:
    """Those of "pastKey_values.0" are past, key and values."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def mentions(name: str, words: str) -> bool:
    """Whether `name` has one of `words`, which spaces part, or its plural."""
    found = words_of(name)
    return any(word in found or f"{word}s" in found for word in words.split())
