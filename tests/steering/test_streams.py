import random

from pyflow._journal.redaction import Redactor
from pyflow._steering import streams
from pyflow._steering.streams import Stream
from pyflow.vendors import Activity, Text, ToolCall

SECRET = "hunter2 and\nmore-Xq81"


def kept(run_dir):
    return [(line.kind, line.text) for line in streams.read(run_dir, "call")]


def test_words_are_shown_by_the_line_and_each_tool_call_once(tmp_path):
    stream = Stream(tmp_path, "call", Redactor())
    for event in Text("Let me"), Text(" see.\nFirst"):
        stream.hear(event)
    stream.save()
    assert kept(tmp_path) == [("text", "Let me see.")]
    read, denied = ToolCall("read", "Read a"), ToolCall("execute", "rm a", status="denied")
    for event in Activity("Read a"), Activity(), Activity("Read a"), read, denied:
        stream.hear(event)
    stream.save()
    assert kept(tmp_path)[1:] == [("text", "First"), ("tool", "Read a"), ("tool", "rm a (denied)")]


def test_a_stream_is_bounded_and_a_resume_counts_on(tmp_path):
    for _ in range(2):
        stream = Stream(tmp_path, "call", Redactor())
        stream.hear(Text("x" * 3_000_000))
        stream.save()
    assert (tmp_path / "streams/call.json").stat().st_size < 120_000
    assert streams.read(tmp_path, "call")[-1].number == 400


def test_no_part_of_a_secret_is_shown_wherever_the_agent_pauses(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_QUIET_SECONDS", -1)
    text = f"it is {SECRET}, or x={SECRET}\n"
    for seed in range(30):
        stream = Stream(tmp_path / str(seed), "call", Redactor([("KEY", SECRET)]))
        cuts = sorted(random.Random(seed).sample(range(len(text)), 8))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            stream.hear(Text(text[start:end]))
            stream.save()
        shown = "".join(line for _, line in kept(tmp_path / str(seed))).replace(" ", "")
        assert shown == "itis<secret:KEY>,orx=<secret:KEY>"
