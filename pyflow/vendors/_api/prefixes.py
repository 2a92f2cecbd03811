"""Finds the long start that several prompts share, so that the provider can cache it."""

from bisect import bisect_left

# Providers cache nothing under about a thousand tokens.
_SHORTEST = 4000
_REMEMBERED = 64


class SharedPrefixes:
    """Remembers, for prompts that start alike, all that they have had in common so far."""

    def __init__(self) -> None:
        self._common: dict[str, str] = {}

    def split(self, prompt: str) -> tuple[str, str]:
        """The start that `prompt` shares with earlier ones, which may be empty, and the rest."""
        if len(prompt) < _SHORTEST:
            return "", prompt
        start = prompt[:_SHORTEST]
        earlier = self._common.pop(start, None)
        common = self._common[start] = _common_start(earlier or prompt, prompt)
        if len(self._common) > _REMEMBERED:
            del self._common[next(iter(self._common))]
        if earlier is None:
            return "", prompt
        if common == prompt:
            return prompt, ""
        # The end of a line moves less from prompt to prompt. A blank rest would be refused.
        line_end = common.rfind("\n", _SHORTEST - 1)
        shared = common if line_end < 0 else common[:line_end]
        rest = prompt[len(shared) :]
        return (shared, rest) if rest.strip() else (prompt, "")


def _common_start(one: str, other: str) -> str:
    lengths = range(1, len(one) + 1)
    return one[: bisect_left(lengths, True, key=lambda length: not other.startswith(one[:length]))]
