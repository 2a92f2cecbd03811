import json
import random
from pathlib import Path
from urllib.parse import quote

import pytest

from pyflow._journal.redaction import Recogniser, Redactor

# In pieces, so that no scanner takes this file for a leak.
TOKENS = [
    "sk-" + "ant-api03-" + "aB3_" * 20,
    "sk_" + "live_" + "aB3" * 8,
    "ghp_" + "aB3" * 12,
    "AKIA" + "AB34" * 4,
    "AIza" + "aB3-_" * 7,
    "xoxb-" + "1234-" * 3 + "aB3",
    "hf_" + "aB3" * 11,
    ".".join(["eyJ" + "aB3" * 5] * 3),
    "-----BEGIN {0}-----\n{1}-----END {0}-----".format("RSA PRIVATE KEY", "aB3+/aB3\n" * 9),
]
PASSWORD = 'p@ss "wörd"/of-some-length'


@pytest.fixture
def redact(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    monkeypatch.setenv("MAX_TOKENS", "a-great-many")
    monkeypatch.setenv("SSH_KEY_FILE", "keys/deploy")
    monkeypatch.setenv("TEST_SECRET", "password")
    return Redactor.here(Path("/home/me/shop"))


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:5])
def test_a_token_is_known_by_its_shape_in_text_keys_and_json(redact, token):
    data = {token: [f"KEY={token};", json.dumps(f"a\n{token}")]}
    assert redact(data) == {"<secret>": ["KEY=<secret>;", '"a\\n<secret>"']}


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        (PASSWORD, "<secret:DB_PASSWORD>"),
        (json.dumps(PASSWORD), '"<secret:DB_PASSWORD>"'),
        (f"?p={quote(PASSWORD, safe='')}&q", "?p=<secret:DB_PASSWORD>&q"),
        (f"cut: {PASSWORD[:20]}…", "cut: <secret:DB_PASSWORD>…"),
        ("postgres://app:hunter2@db/x", "postgres://app:<secret>@db/x"),
        ("Authorization: Bearer " + "aB3." * 8, "Authorization: Bearer <secret>"),
        ("/home/me/shop/a.py, /home/me/shopping", "<project>/a.py, <home>/shopping"),
    ],
)
def test_what_is_private_gets_a_mark(redact, text, redacted):
    assert redact(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "a-great-many keys/deploy password",
        "risk-assessment-for-the-year-2024",
        "/home/meg /srv/home/me",
        "postgres://app:${PASSWORD}@db http://localhost:8000/a@b",
    ],
)
def test_ordinary_text_stays(redact, text):
    assert redact(text) == text


def test_redacting_twice_is_redacting_once(redact):
    pieces = [*TOKENS, PASSWORD, "/home/me", "/shop", "Bearer ", "://a:", "@", "word", "\n"]
    dice = random.Random(0)
    for _ in range(300):
        once = redact(" ".join(dice.choices(pieces, k=5)))
        assert redact(once) == once
        assert "aB3" not in once and "wörd" not in once


def test_a_mark_stands_for_one_word_on_another_machine_and_no_more():
    recorded = {"prompt": "Log in with <secret:KEY> and read <home>/notes"}
    recognise = Recogniser([recorded], Redactor())
    assert recognise({"prompt": "Log in with abc and read /Users/you/notes"}) == recorded
    for other in ("Log in with a b and read /x/notes", "Log in with abc and read /x/mail"):
        assert recognise({"prompt": other}) == {"prompt": other}


DOTENV = """\
# A comment
export DB_PASSWORD="quoted \\"pass\\" word"
STRIPE=unnamed-4711  # Any value that is no plain setting counts.
DATABASE_URL=postgres://app:in%40address@db/shop
NODE_ENV=production
SITE=http://localhost:3000
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_values_of_dotenv_files_are_secrets(project, encoding):
    project.write("api/.env.example", "DB_PASSWORD=change-me")
    project.write("api/.env.local", "").write_text(DOTENV, encoding, newline="\r\n")
    hide = Redactor.of_run(project.root, None).hide
    assert hide('quoted "pass" word, unnamed-4711, in@address') == (
        "<secret:DB_PASSWORD>, <secret:STRIPE>, <secret:DATABASE_URL>"
    )
    plain = "production, change-me, http://localhost:3000"
    assert hide(plain) == plain


@pytest.mark.parametrize(
    "line", ["A=v-4711\t# x", "A=v-4711#x", "A=`v-4711`", "A: v-4711", "DB_PWD=plainword"]
)
def test_each_dialect_of_dotenv_is_read_up_to_the_repositorys_top(project, line):
    project.write("service/a.py", "")
    project.commit()
    project.write(".env", line)
    hide = Redactor.of_run(project.root / "service", None).hide
    assert "<secret:" in hide("v-4711 plainword")


def test_a_setting_that_is_commented_out_is_still_a_secret(project):
    project.write(".env", '# Note: ask Ann\n# OLD_KEY=old-4711\n#A="open\nNEW_KEY="new-4711"')
    hidden = Redactor.of_run(project.root, None).hide("ask Ann old-4711 new-4711")
    assert hidden == "ask Ann <secret:OLD_KEY> <secret:NEW_KEY>"


def test_a_setting_that_is_committed_is_no_secret_unless_its_name_says_so(project):
    project.write("my_shop/app.py", "ZONE, KEY = 'Europe/Oslo', 'key-4711'")
    project.write(".env", "APP=app.py\nNAME=my_shop\nTZ=Europe/Oslo\nAPI_KEY=key-4711\nDB=db-4711")
    project.write("notes", "")
    project.commit()
    project.write("notes", "db-4711")
    hidden = Redactor.of_run(project.root, None).hide("my_shop/app.py Europe/Oslo key-4711 db-4711")
    assert hidden == "my_shop/app.py Europe/Oslo <secret:API_KEY> <secret:DB>"


def test_a_runs_secrets_are_known_later_and_are_not_written_down(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", token := "a-long-password-0123456789")
    Redactor.of_run(None, tmp_path).remember(tmp_path)
    monkeypatch.setenv("DB_PASSWORD", "the-next-one")
    Redactor.of_run(None, tmp_path).remember(tmp_path)
    monkeypatch.delenv("DB_PASSWORD")
    hidden = Redactor.of_run(None, tmp_path).hide(f"a- {token} {token[:20]}… the-next-one")
    assert hidden == "a- <secret:DB_PASSWORD> <secret:DB_PASSWORD>… <secret:DB_PASSWORD>"
    [file] = tmp_path.glob(".secrets")
    assert "long" not in file.read_text() and file.stat().st_mode & 0o077 == 0
