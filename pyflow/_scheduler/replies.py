"""From an agent's reply to the one JSON value that it gives.

A missed value costs one repair turn, but a wrong one passes for the answer: `[]` fits every list
schema, and reads as "nothing found". So a reply gives a value only if all the values in it agree.
One that has fields or texts is then the answer, unless the reply plainly says otherwise.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from pyflow._base.protocol import TOO_DEEP, Json, check_nesting
from pyflow._scheduler.expected import Expected, expected_of, type_of

_MOST = 1000
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
_TOKEN = re.compile(
    r"""
    (?P<code> ^[ \t]*+```(?!json)\w[^\n`]*+\n(?![\[{]) (?s:.*?) (?:^[ \t]*+```|\Z)
        | (?<![^\s(*]) ` (?![\s\d"-]|[\[{]++[]}\d"']|(?i:true|false|null)`) [^`\n]++ `
        | (?<=[\w)\]]) \[ [^][{\n]++ \] )  # A block in another language, `x = []`, or row[0].
    | (?P<draft> </(?:think|thinking|reasoning)> )
    | (?P<json> \{\s*+(?:["'}/]|\w++\s*+:|\Z)  # Not the bracket of a link, or of [0, 5).
        | \[(?!\ \]\ )\s*+ (?:(?:[-+.\d]++|true|false|null)\s*+(?:,\s*+)?)*+ (?:["'{\[\]/]|\Z) )
    | (?P<word> \b(?i:true|false|null)\b | (?<!\w\ )\b(?i:yes|no)(?=[.,!]) )
    | (?<![\w.\\-]) (?: -?(?:0|[1-9]\d*+)(?:\.\d++)? | "(?:[^"\\\x00-\x1f]|\\["\\/bfnrtu])*+" )
        (?=[`*]*+ (?:\r?$|\.\s|\.$))  # At the end of a sentence.
    """,
    re.VERBOSE | re.MULTILINE,
)
_FRAGMENT = re.compile(r"""\s*+(?:,\s*+)?[\]}]|,\s*+(?:["{]|\[(?!\d)|\.\.\.)""")
_TAKEN_BACK = re.compile(
    r"(?i)^\W*(or|sorry|which \w+ wrong|.{0,20} only an example)\b"
    r"|(^|[.!?\n])\W*(correction|actually|wait|oops|scratch that)\b"
)
_GAVE_UP = re.compile(r"(?i)\bI (\w+ )?(\w*n.t|unable to) (open|read|access|tell)\b")
_LABEL = re.compile(r"(?i)(for|the|an?|sample|example) (example|instance|template|output):")
_MENTIONS = re.compile(r"(?i)\b(format is|form|contains|said|would (say|answer)|instead of)$")
_ANNOUNCES = re.compile(
    r"(?i)\b((answer|result|json|here|no)\b.*:|(answer|verdict|review)( is)?|result|here it is)$"
)
_REPORTS = re.compile(r"(?i)\b(returns?|prints?|gives|would|if|doubt|failed|see$|line \d+)\b")


def value_of(text: str, schema: Mapping[str, Any], *, repaired: bool = False) -> Json:
    """The value that `text` gives, yet to be validated. A `ValueError` says why it gives none."""
    expected, text = expected_of(json.dumps(schema)), text.removeprefix("\ufeff").strip()
    if thinking := re.match(r"<(think|thinking|reasoning)>", text):
        text = text.partition(f"</{thinking[1]}>")[2].lstrip()
    try:
        value = _read(text, expected)
        check_nesting(value, "it")
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # A journal must hold it.
    except RecursionError:
        raise ValueError(f"it {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is broken: {error}") from None
    if value != {} or not repaired:  # Asked twice, an agent may mean to leave every field out.
        expected.check_keys(value)
    return value


def _read(text: str, expected: Expected) -> Json:
    word, types = text.strip("*_`\r\n").rstrip(".!").strip("*_`"), expected.types
    if word in expected.choices:
        return word
    if word.lower() in _WORDS and type_of(value := _WORDS[word.lower()]) in types:
        return value
    with suppress(json.JSONDecodeError):
        return _JSON.decode(word)
    found = list(islice(_values(text, expected), _MOST))
    # Beside an answer with fields, a [1] within a sentence is a citation.
    cites = any(_has_shape(value) for value, _ in found)
    rivals = [each for each in found if not (cites and each[1] == "aside")]
    if len(found) == _MOST or len({json.dumps(value, sort_keys=True) for value, _ in rivals}) > 1:
        raise ValueError("it holds several JSON values, so the answer is not clear")
    if any(role != "quoted" for _, role in rivals):
        return rivals[0][0]
    if "string" not in types or (found and not expected.is_text) or text[:1] in ("", '"'):
        raise ValueError("no JSON value in it is plainly the answer")
    return text


def _values(text: str, expected: Expected) -> Iterator[tuple[Json, str]]:
    """Each value that could be meant, and whether it is "given", "quoted" or an "aside"."""
    end, drafted = 0, expected.is_text
    while token := _TOKEN.search(text, end):
        kind, start, end = token.lastgroup, token.start(), token.end()
        if kind == "draft" and drafted:
            raise ValueError("it mixes drafts with the answer")
        # A text may quote any JSON, and a long one a string too.
        is_quoted = expected.is_text and (kind or len(text) > end - start + 200)
        if is_quoted or kind in ("code", "draft"):
            continue
        if kind == "word":
            value: Json = _WORDS[token[0].lower()]
        else:
            value, end = _JSON.raw_decode(text, start)
        if _has_shape(value) or expected.allows(value):
            if _FRAGMENT.match(text, end):
                raise ValueError("it holds only a part of a JSON value")
            role = _role(value, text[max(0, start - 300) : start], text[end : end + 300])
            is_code = text[start - 1] == "`" and (value == [] or not expected.fits(value))
            if drafted or role != "quoted" or not is_code:
                drafted = True
                yield value, role


def _role(value: Json, before: str, after: str) -> str:
    prose = re.sub(r"(?s)\A.*</\w+>|[`~]{3}\w*|[`*<>]", "", before).strip()
    *earlier, lead = re.split(r"(?<=[.!?])(?<!\.\w\.)(?:\s+|$)", prose)
    rest, is_set_off = after.lstrip("`~*. \r\n"), not lead or lead.endswith(":")
    is_cited = before.rpartition("\n")[2].strip() == ">"
    if is_cited or _TAKEN_BACK.search(rest) or _GAVE_UP.search(f"{prose} {rest}"):
        return "quoted"
    if _has_shape(value):
        doubts = [_MENTIONS.search(lead.rstrip(":")), re.match(r"(?i)\W*(but|however)\b", rest)]
        is_in_a_sentence = re.search(r"[\w,=(] ?[*`]?\Z", before) and not _ANNOUNCES.search(lead)
        is_in_passing = is_in_a_sentence and re.match(r"If |.*[.!?]\s+\S", f"{lead} {after}")
        is_quoted = all(doubts) if is_set_off else any(doubts) or is_in_passing
        return "quoted" if is_quoted or (rest and _LABEL.fullmatch(lead)) else "given"
    is_reported = _REPORTS.search(re.split(r"(?i)\bhere is\b", lead)[-1])
    if is_reported or (not prose and type(value) is int and after.startswith(". ")):
        return "quoted"  # The second is the start of a numbered list.
    is_offered = not lead or _ANNOUNCES.search(lead) or (is_set_off and not earlier)
    if is_offered and not re.match(r",|[\s`*,]+[a-z\d]", after):
        return "given"
    return "aside" if isinstance(value, list) and value else "quoted"


def _has_shape(value: Json) -> bool:
    """`[]`, `true` and `7` have none, so only their sentence tells an answer from a quotation."""
    if isinstance(value, list):
        return any(isinstance(item, dict | list | str) for item in value)
    return isinstance(value, dict) and bool(value)


def _object(pairs: list[tuple[str, Json]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


_JSON = json.JSONDecoder(object_pairs_hook=_object)
