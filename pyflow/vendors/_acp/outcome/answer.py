"""Which of the things that an agent says in a turn are its answer."""

import json


class Answer:
    """The agent's last message. What it said before a tool call was narration.

    Two things may follow a message without replacing it: its own rest, after the model's output
    limit, and the agent's reply to a hook that would not let it stop.
    """

    def __init__(self) -> None:
        self.size = 0
        """The bytes of the message."""
        self.structured: str | None = None
        """The JSON that the agent last handed in through its tool for answers."""
        self._pieces: list[str] = []
        self._message_id: str | None = None
        self.is_over = False
        """The agent has turned to a tool since it last spoke."""
        self._goes_on = False
        self._before_hook = ""
        self._worked_since_hook = False

    @property
    def message(self) -> str:
        # A JavaScript agent may split a character between two chunks.
        units = "".join(self._pieces).encode("utf-16-le", "surrogatepass")
        return units.decode("utf-16-le", "replace")

    @property
    def text(self) -> str:
        """After more work for a hook, the first answer may be outdated or the second partial."""
        later = "" if self.aside else self.message
        return "\n\n".join(filter(None, (self._before_hook, later)))

    @property
    def aside(self) -> str:
        """A reply to a hook that only asked a question, which is no part of the answer."""
        return self.message if self._before_hook and not self._worked_since_hook else ""

    def add(self, text: str, message_id: str | None) -> None:
        is_another = message_id not in (None, self._message_id) and not self._goes_on
        if self.is_over or is_another:
            self._pieces, self.size = [], 0
        self._message_id = message_id or self._message_id
        self.is_over = self._goes_on = False
        self._pieces.append(text)
        self.size += len(text.encode(errors="replace"))

    def hand_in(self, value: object) -> None:
        self.structured = json.dumps(value, ensure_ascii=False)

    def end_message(self) -> None:
        """The agent has turned to a tool, so any further text is a new message."""
        self.is_over = self._worked_since_hook = True

    def start_again(self) -> None:
        """The model's stream broke off, and the agent asks it anew."""
        self._pieces, self.size = [], 0

    def cut_off(self) -> None:
        """The model reached its output limit, and the agent has asked it for the rest."""
        self._goes_on = True

    def held_by_hook(self) -> None:
        """The agent had finished, and a hook has told it to go on."""
        self._before_hook = self.text
        self._pieces, self.size, self._worked_since_hook = [], 0, False
