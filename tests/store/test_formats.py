"""The small files beside journals, as format 1 has them. A later format will carry a number."""

import time
from pathlib import Path

from pyflow._store.conversations import Conversations
from pyflow._store.inbox import Inbox
from pyflow._store.spend_log import SpendLog

FORMAT_1 = Path(__file__).with_name("format-1")


def test_a_session():
    session = Conversations(FORMAT_1 / "sessions").load("dcf7e1018b3b")
    assert session["history"] == [["Remember red.", "Noted."]]


def test_spending(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1798216800)
    (spent,) = SpendLog(FORMAT_1 / "spend").recent().values()
    assert (spent.calls, spent.cost.usd, spent.cost.tokens) == (1, 0.25, 12)


def test_an_answer_that_waits_for_a_resume():
    assert Inbox(FORMAT_1).read("0123456789ab")["value"] == "yes"
