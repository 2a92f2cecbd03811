"""Which command lines only read, and what they look at."""

import pytest

from pyflow._files.grants import CommandPattern
from pyflow.vendors._shell import examine

READING = r"""
git diff HEAD~1 -- 'a b.py' | head -n 50
git log --oneline -5 && git status
grep -rn "a\|b" src/*.py 2>/dev/null || ls -la
find . -name '*.py' | wc -l
rg -n 'x > $y; z' .
cd src && git diff
git -C src log
git --no-pager show
git grep x
git grep -n -e Oops -- *.py
git branch -a
git branch --contains HEAD
git branch --list 'fix/*'
git tag
git remote -v
git stash list
git config user.name
git rev-list HEAD
git show HEAD@{1} HEAD^{tree} --text
git diff --stat main...HEAD 2>&1 | tail -3
GIT_PAGER=cat git log -1
sed -n '1,5p' f
sed -n '/^def a/,/^$/p;10q' f
sed -n -e 1p -e '$p' f
sed 's/[a-z]* //g; s|a|b|' f
sed -n '5,9{=;p}' f
awk -F: 'NR>=10 && NR<=20 {print $1}' f
cat f | sort | uniq -c
LC_ALL=C sort -t, -k2 -rn f
echo start; ls
ls missing; echo "status: $?"
(cd src; ls) && ! grep -q "x$" f
wc -l < f
wc -l $(git ls-files)
cat "$(ls | head -1)"
git ls-files -z | xargs -0 -n 50 wc -l
find . \( -name '*.py' -o -name '*.md' \) -exec grep -l x {} +
/bin/bash -lc 'cat a | wc -l; ls'
ls {src,tests} ~ # both
tree -L 2 && test -f a && diff a b
cat "déjà vu.txt" >/dev/null
git -c color.ui=never -c core.pager=cat log
git diff $(git merge-base origin/main HEAD) --stat
git branch --no-color; git tag -n5; git cherry main; git submodule status
git --version; python3 -V; command -v node; date -u +%F
[ -f a ] && cat a
[[ ! -d "a b" ]] || ls
if [ -f a ]; then cat a; elif test -d a; then ls a; else echo none; fi
{ cat a; cat b; } | wc -l
rg x *.py; sed -n '1,5p' *.py; git diff *
sed 's,a,b,g' f | base64 | fold -w 20
timeout 5 /usr/bin/git log; time /bin/ls
for f in a src/*.py; do echo "== $f: $(wc -l < $f)"; sed -n 1p "$f"; done
for f in $(git ls-files); do for n in 1 2; do head -$n "${f}"; done; done
diff <(sort a) <(git show HEAD:a)
"""
MORE = r"""
touch a
cat a > b
cat a>b
cat a 2>b
cat a >> /dev/null/../b
cat a 2>/dev/null b
cat a >&b
cat <> a
ls; rm a
ls & rm a
ls &
ls | tee a
cat $(rm a)
cat "$(rm a)"
cat "x$(rm a)"
cat `rm a`
cat <(rm a)
cat >(cat)
echo $HOME
for f in a; do echo "$g"; done
for f in a; do rm $f; done
for f in $(rm a); do ls; done
for f in -oa; do sort $f; done
for f in 'a -oa'; do sort $f; done
for f in src/*; do sort $f; done
for f in a; do echo ${f:=b} "$f[1]"; done
for f in a; do ls; done > a
for f in a; do cd $f; done
for f; do ls; done
for PATH in .; do ls; done
for path in .; do ls; done
for ((;;)); do ls; done
select f in a; do ls; done
cat ${x:=a}
cat $((x=1))
A=1 ls
PATH=. ls
PAGER=rm git log
ls() { rm a; }; ls
./ls
l?
$(echo rm) a
cat 'a
'git log'
git commit
git -c a=b log
git -c core.pager=rm log
git diff $(git merge-base -h)
git diff $(git merge-base a b; echo --output=a)
git tag -n5 -d v1
[ -v 'a[$(rm a)]' ]
[ -f $(rm a) ]
[[ -f a && $(rm a) ]]
if ls; then rm a; fi
if rm a; then ls; fi
{ ls; } > a
{ls; }
(( a = 1 ))
timeout 5 rm a
time rm a
command rm -v a
python3 a.py -V
python3
date 0101
base64 -o b a
/tmp/bin/ls
sed 's,a,b,w f' f
cd ~ && sort *
git diff --output=a
git diff '--out'put=a
git diff {--output=a,b}
git diff $(echo --output=a)
git log -S -- --output=a
git grep -nOrm x
git branch new
git branch -D old
git branch -a new
git branch --sort=x new
git branch --contains {HEAD,-D} old
git tag v1
git stash
git stash -p
git stash -- list
git remote add a b
git reflog expire
git config user.name me
git config edit
git symbolic-ref HEAD refs/heads/a
find . -delete
find . -exec rm a +
find . -exec sed -i 1d {} +
find . -exec cat {} + -delete
rg --pre=rm a
sed -i 1d f
sed -ni 1p f
sed 1p f --in-place
sed -n 'w f'
sed -n '1p;w f' f
sed -e 1p -e 'w f'
sed 's/a/b/w f' f
sed 's/a/b/e' f
sed 's/[/]/p;/w f/' f
sed -f script f
awk '{print > "f"}' f
awk 'BEGIN {system("rm a")}'
awk -f script f
sort -o f f
sort -nro f f
sort --out=f f
uniq a b
uniq src/*
tree -o f
printf -v PATH .
xargs touch
xargs sort
xargs -I cat touch cat
xargs -E cat touch
bash -c 'ls; rm a'
bash script
curl -o f http://127.0.0.1/
curl -d @f http://127.0.0.1/
"""


def short(line):
    return line[:30]


@pytest.mark.parametrize("line", [*READING.strip().splitlines(), "ls \\\n  -a\nls\n"], ids=short)
def test_plain_reading_commands_pass(line, tmp_path):
    assert examine(line, tmp_path).only_reads


@pytest.mark.parametrize("line", ["git diff *", "sort *.txt", "cd .. && cd - && sed 1p *"])
def test_a_glob_is_refused_beside_a_file_that_is_named_like_a_flag(line, tmp_path):
    (tmp_path / "-o.txt").touch()
    assert not examine(line, tmp_path).only_reads


ODD = ["", "ls\nrm a", "ls\n\\rm a", "ls\rrm", "sort -\\\no f", "cat <<E\n$(rm a)\nE", "ls \ud800"]
HUGE = ["cat " + "a " * 50_000 + ">", "( " * 4000 + "rm a" + " )" * 4000]


@pytest.mark.parametrize(
    "line", [*MORE.strip().splitlines(), *ODD, *HUGE], ids=lambda x: ascii(x[:30])
)
def test_any_other_command_does_not_and_is_opaque(line, tmp_path):
    found = examine(line, tmp_path)
    assert not found.only_reads and found.used[-1].how == "command"


@pytest.mark.parametrize(
    ("line", "used"),
    [
        ("cat a.py src/b.py | sort", "read a.py; read src/b.py"),
        ("head -n 5 a.py; tail -5 none", "read a.py; read none"),
        ("sed -n 1,5p a.py && awk '{print}' src/b.py", "read a.py; read src/b.py"),
        ("wc -l < a.py", "read a.py"),
        ("cd src && cat b.py", "read src/b.py"),
        ("cd src; cat b.py", "read b.py; read src/b.py"),
        ("cd src && ls || cat b.py", "list src *; read b.py; read src/b.py"),
        ("(cd src && true) && cat b.py", "read b.py; read src/b.py"),
        ("bash -c 'cd src && cat b.py'", "read src/b.py"),
        ("cat src/*.py", "list src [!.]*.py; search src [!.]*.py"),
        ("ls; ls a.py", "list . *; stat a.py"),
        ("ls -l src", "list src *; stat src *"),
        ("find src -name '*.py'", "list src **/*.py"),
        (r"find . -maxdepth 2 \( -name a -o -iname b \)", "list . {,*/}a; list . {,*/}b"),
        *[(f"find src {tests}", "list src **") for tests in ("! -name a", "-name a -o -type f")],
        ("find src -print -name a", "list src **"),
        ("find src -size +1k", "list src **; stat src **"),
        ("find src -name a -exec cat {} +", "list src **/a; search src **/a"),
        ("find src -name a | grep -v b | xargs grep c", "list src **/a; search src c **/a"),
        ("wc -l $(rg -l x src)", "list src **; search src x **"),
        ("rg --files", "list . **"),
        ("rg -n -g '*.py' 'def (a|b)_long' src", "search src _long **/*.py"),
        (r"grep -rn 'one\|two(' . --include=*.c", r"search . one|two\( **/*.c"),
        ("grep -rv x src", "search src **"),
        ("rg --sort path src", "read path; search . **"),
        ("grep -f a.py src/b.py", "read a.py; read src/b.py"),
        ("echo a | grep -v a | rg --odd a", ""),
        ("cat ./.e[n]v", "list . *; search . *"),
        ("echo *", "list . [!.]*"),
        ("cat ~/a", "read home/a"),
        ("for f in a src/b; do cat $f.py; done", "read a.py; read src/b.py"),
        ("diff <(cat a.py) src", "list src **; read a.py; search src **"),
        ("git log -1", "history . HEAD"),
        ("git diff main...HEAD~2 -- a.py", "history . HEAD; history . main"),
        ("git diff --cached", "history . --index; history . HEAD"),
        ("git diff -- src", "history . --index; history . HEAD; history src --files"),
        ("git status -s", "history . --all-files; history . --index; history . HEAD"),
        ("git log --since=yesterday", "history; history . HEAD"),
        ("curl -s http://127.0.0.1/a", "web"),
        ("find src -newer a.py", "command; list src **; stat src **"),
        ("[ -f a.py ] || timeout 5 cat a.py", "read a.py; stat a.py"),
        *[(line, "command") for line in ("pytest", "date", "which a")],
    ],
)
def test_a_line_says_what_it_looks_at(line, used, tmp_path):
    def described(each):
        glob = each.glob if each.how in ("search", "stat") and each.path.is_dir() else ""
        parts = (each.path.relative_to(tmp_path), each.detail, glob) if each.path else ()
        return " ".join(filter(None, map(str, (each.how, *parts))))

    (tmp_path / "src").mkdir()
    (tmp_path / "src/b.py").touch()
    (tmp_path / "a.py").touch()
    found = examine(line, tmp_path, tmp_path / "home")
    assert "; ".join(sorted(map(described, found.used))) == used and not found.reads_unnamed


UNNAMED = r"""
cat $(cat a)
cat a | xargs cat
ls src | xargs cat
ls | sed s/a/b/ | xargs cat
ls | grep -o a | xargs cat
(echo a; ls) | xargs cat
ls | xargs cat < a
ls | xargs -I{} cat {}.bak
find . -printf 'a\n' | xargs cat
for f in $(ls); do cat "../$f"; done
cat */../../a
cd && cat a
md5sum -c a
tree --fromfile a
rg -nL a
find -L . -exec cat {} +
find . -follow | xargs cat
wc --files0-from=a
jq -n env
git grep --no-index a
git blame --contents a b
"""


@pytest.mark.parametrize("line", UNNAMED.strip().splitlines())
def test_files_that_a_line_does_not_name_are_not_guessed(line, tmp_path):
    found = examine(line, tmp_path)
    assert found.only_reads and found.reads_unnamed
    assert "command" in [each.how for each in found.used]


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("pytest", True),
        ("cd src && pytest -q tests/*.py 2>&1 | tail -5", True),
        ("bash -c 'pytest; make lint'", True),
        ("pytest; touch x", False),
        ("pytest $(touch x)", False),
        ("pytest > x", False),
        ("pytest &", False),
        ("PYTHONPATH=x pytest", False),
        ("make lint install", False),
        ("make {lint,install}", False),
        ("make lint $(echo install)", False),
    ],
)
def test_every_part_must_match_a_pattern_or_only_read(line, allowed, tmp_path):
    allow = [CommandPattern("pytest *"), CommandPattern("make lint")]
    assert examine(line, tmp_path).within(allow) == allowed


@pytest.mark.parametrize(
    ("line", "stays"),
    [
        ("cd src && make lint", True),
        ("make lint; cd .. && ls", True),
        ("cd .. && make lint", False),
        ("cd ~/other && make lint", False),
        ("cd link && make lint", False),
        ("bash -c 'cd /; make lint'", False),
    ],
)
def test_an_allowed_command_has_to_run_in_the_tree(line, stays, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    assert examine(line, tmp_path).stays_in(tmp_path) == stays
