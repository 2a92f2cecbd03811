"""One git worktree, from its planning to its removal.

`plan` decides its folder and branch, `begin` and `finish` put it on disk, `update` and `merge`
carry work from and to the tree that it came from, and `save`, `close` or `discard` ends its use.
Each step blocks, and may be taken again after a kill.
"""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pyflow._base import atomic
from pyflow._base.git import GitError, git, succeeds
from pyflow._base.os_errors import explained
from pyflow._base.text import first_few
from pyflow._git import contents, hooks, markers, merging, strays
from pyflow._git.intakes import Intake
from pyflow._git.landing import InTheWay, Landing, land, settle
from pyflow._git.own_work import OwnWork
from pyflow._git.receipts import Merged, Receipt
from pyflow._git.repository import HEADS, Repository
from pyflow._git.tree_branches import UNFINISHED, TreeBranch, own_branch
from pyflow._git.tree_folders import NOT_WHOLE


class Checkout(TreeBranch):
    @property
    def root(self) -> Path:
        return self.folder / self.inside

    @classmethod
    def plan(
        cls,
        project: Path,
        source: Path,
        folder: Path,
        base: str | None,
        branch: str | None = None,
        uncommitted: bool = False,
    ) -> "Checkout":
        """Decide all about a new worktree, and change nothing.

        With `uncommitted` it starts from the files of `source` as they are now.
        """
        repository = Repository.at(source) if succeeds(source, "rev-parse") else None
        if not repository or not (commit := repository.commit_of(base or "HEAD")):
            raise GitError(
                f"worktree(base={base!r}): there is no such commit"
                if base and repository
                else f"worktree() needs a git repository with a commit in it, and {source} is none"
            )
        inside = git(source, "rev-parse", "--show-prefix")
        if inside and succeeds(source, "check-ignore", "--no-index", f"../{source.resolve().name}"):
            raise GitError(
                f"git ignores {source}, so work in a worktree could not be kept. "
                "Stop ignoring it, or make it a repository of its own"
            )
        if branch is None:
            branch = own_branch(repository, folder)
        elif not _is_branch_name(source, branch):
            raise GitError(f"worktree(branch={branch!r}): git does not allow that name")
        elif tip := repository.commit_of(HEADS + branch):
            if (base is not None or uncommitted) and tip != commit:
                start, option = (base, "base") if base else ("HEAD", "uncommitted")
                raise GitError(
                    f"the branch {branch} exists, and is not at {start}. Leave out `{option}`"
                )
            commit = tip
        fork = repository.fork_of(commit, repository.commit_of("HEAD") or commit) or commit
        if uncommitted:
            commit = contents.files_as_a_commit(repository)
        onto = repository.branch() if source == project else None
        return cls(project, folder, source, branch, commit, onto, fork, inside)

    # On disk

    def exists(self) -> bool:
        """Whether its work is anywhere: in its folder, on its branch, or as it was closed."""
        return self.is_whole() or self._tip() is not None or self._closed_at() is not None

    def was_removed(self) -> bool:
        """Whether its folder is gone, though pyflow never closed it."""
        return not self.is_whole() and not (self._notes / "closed").exists()

    def was_disturbed(self) -> bool:
        """Whether the branch that it left has since been moved, or deleted without being merged."""
        if self.is_whole() or not (note := self._notes / "kept").exists():
            return False
        tip, left = self._tip(), note.read_text()
        if tip or not self._main.commit_of(left):
            return tip != left
        target = self.onto or "HEAD"
        merged, conflicts = self._main.three_way(self.own_work().foundation, target, left)
        is_squashed = not conflicts and merged == self._main.tree_of(target)
        return not (is_squashed or self._is_merged(left))

    def begin(self, commit: str, copy: Iterable[str] = ()) -> bool:
        """See that it is on disk: as it is, else as its branch has it, else at `commit`.

        Gives whether the folder is new. If so, it counts only once `finish` is called.
        """
        with self._main.locked() as main:
            self._remove_stale_locks()
            if is_new := not self.is_whole():
                self._make(main, self._closed_at() or main.commit_of(commit) or self.base, copy)
            else:
                self.link()
                strays.note_by_hand(self._view(main))
                settle(self._view(main))
                (self._state / "index.lock").unlink(missing_ok=True)
                self._reopen(self._view(main))
            self.root.mkdir(parents=True, exist_ok=True)
        return is_new

    def finish(self, *, was_set_up: bool) -> None:
        with self._locked() as tree:
            if was_set_up:
                contents.note_setup(tree, self.own_work().foundation)
            strays.note_use(tree, "program", began=strays.last_clock(tree))
            (self._state / "locked").unlink()
            self._reopen(tree)

    def start_over(self) -> None:
        """Remove what a kill left of making it, since that may have begun at another commit."""
        if self._owns_branch and self._tip():
            with self._main.locked() as main, self._removing():
                self._remove_stale_locks()
                main.git("update-ref", "-d", self._ref)

    def abandon(self) -> None:
        """Remove a folder that has no work of its own, and its branch if that holds nothing."""
        with self._main.locked() as main:
            self._abandon(main)

    def _make(self, main: Repository, commit: str, copy: Iterable[str]) -> None:
        with self._removing():
            other = main.checkout_on(self._ref)
        if other and other.name != self.folder.name:  # Else the project is a copy of that one's.
            raise GitError(
                f"the branch {self.branch} is checked out in {other}, so a worktree cannot have "
                "it. Switch to another branch there, then resume"
            )
        try:
            # A person's own branch stays where they have put it, even if that is where it began.
            is_theirs = not self._owns_branch and (self._notes / "kept").exists()
            tip = self._tip()
            if not tip or (tip in (self.base, self._start()) and not is_theirs):
                main.git("update-ref", self._ref, commit)
            options = ("--quiet", "--force", "--no-checkout", "--lock", "--reason", NOT_WHOLE)
            main.git("worktree", "add", *options, str(self.folder), self.branch)
            contents.check_out(self._view(main), main)
            contents.copy_in(self._view(main), self.project, self.inside, copy)
        except (GitError, OSError):
            self._abandon(main)
            raise

    def _abandon(self, main: Repository) -> None:
        with self._removing():
            if self._owns_branch and self._tip() == self.base:
                main.git("update-ref", "-d", self._ref)

    # Its work

    def diff(self) -> str:
        return self._main.patch(*self._sides())

    def changed_paths(self) -> list[str]:
        return self._named(self._main.differences(*self._sides()))

    def _sides(self) -> tuple[str, str]:
        """The git trees between which its own work lies."""
        tree, own = self._view(self._main), self.own_work()
        files = self._whole_work(tree) if self.is_whole() else self._last_commit()
        return own.foundation, own.completed(files)

    def _named(self, paths: Iterable[str]) -> list[str]:
        return sorted(merging.from_project(path, self.inside) for path in paths)

    def is_behind(self, update: str) -> bool:
        """Whether the target has moved since the call `update`."""
        own, tip = self.own_work(), self._target()
        return bool(tip and own.has_moved(tip, own.intakes.updated_to.get(update)))

    def update(
        self, call: str, writes: Collection[str], files_changed: Callable[[], object]
    ) -> list[str]:
        """Bring in what the target has gained. Gives the paths that have conflict markers."""
        with self._locked() as tree:
            if not (tip := self._target()):
                raise GitError(f"the branch that {self.branch} came from is gone")
            new = None
            if (own := self.own_work()).has_moved(tip):
                new, conflicts = self._with_target(tree, own, tip, writes)
                self._move_files(tree, new, files_changed)
                conflicted = sorted({*conflicts, *own.intakes.current.conflicts})
                own.intakes.add(Intake(tip, new, [call], len(own.receipts), conflicts=conflicted))
                own.intakes.heads = tree.heads()
            own.intakes.updated_to[call] = tip
            own.intakes.save(self._notes)
            if new:  # It may have stopped ignoring files, or removed a submodule.
                in_view = contents.added_between(tree, new, self._work(tree))
                contents.keep_out(tree, strays.remove_by_products(tree, in_view))
            return self._named(self._marked(self._work(tree)))

    def clear_outdated_setup(self) -> bool:
        """If setup last ran before an intake, drop its changes, and say that it has to run."""
        if (intakes := self._intakes()).set_up == intakes.counting:
            return False
        with self._locked() as tree:
            self._commit(tree)
            contents.clear_setup(tree)
        return True

    def note_setup(self, *, succeeded: bool) -> None:
        with self._locked() as tree:
            contents.note_setup(tree, (own := self.own_work()).foundation)
            if succeeded:
                own.intakes.set_up = own.intakes.counting
                own.intakes.save(self._notes)

    def _with_target(
        self, tree: Repository, own: OwnWork, tip: str, writes: Collection[str]
    ) -> tuple[str, set[str]]:
        """A commit that merges `tip` into the work, and the paths that conflict."""
        old = self._commit(tree)
        files, conflicts = own.put_on(tip, old, writes, start=own.upstream)
        if conflicts:
            target = merging.branch_name(self.onto or f"{HEADS}target")
            files = markers.marked(tree, files, conflicts, {target: tip, f"tree {self._name}": old})
        return tree.commit(files, [old, tip], self._message), conflicts

    def _move_files(self, tree: Repository, new: str, files_changed: Callable[[], object]) -> None:
        old = tree.git("rev-parse", self._ref)
        changed = {path: after for path, (_, after) in tree.differences(old, new).items()}
        tree.git("symbolic-ref", "HEAD", self._ref)  # An agent may have made a branch of its own.
        contents.clear_setup(tree, changed)
        strays.make_way(tree, contents.added_between(tree, old, new))
        contents.check_out_submodules(tree, self._main, changed)
        try:
            land(tree, Landing(self._ref, old, new), files_changed)
        except InTheWay as error:
            how = f"the update would overwrite what git ignores in {self.folder}:"
            raise merging.conflict(how, error.paths, self.inside, "Nothing was changed") from None
        contents.check_out_submodules(tree, self._main, changed)  # The new ones have folders now.

    def _marked(self, files: str) -> set[str]:
        own, tree = self.own_work(), self._view(self._main)
        return markers.left_in(tree, own.foundation, files, own.intakes.current.conflicts)

    def _refuse_markers(self, files: str) -> None:
        if paths := self._marked(files):
            outcome = merging.not_merged(self.branch)
            raise merging.conflict("conflict markers are left in", paths, self.inside, outcome)

    def _refuse_another_base(self) -> None:
        """A check in the tree says nothing of a target that lacks what the tree began with."""
        own = self.own_work()
        lacking = self._main.differences(own.upstream, own.foundation)
        if lacking and self._start() == self.base:  # Uncommitted files are in the target's folder.
            raise GitError(
                f"the tree began with changes to {first_few(self._named(lacking))} that its target "
                f"lacks. Merge those first, then resume. {merging.not_merged(self.branch)}"
            )

    def refuse_ignored(self, written: Collection[str]) -> None:
        """Raise if git ignores a file that was `written` or is used, for a merge would lack it."""
        tree, base = self._view(self._main), self.own_work().foundation
        paths = {self.inside + it for it in written if os.path.lexists(self.root / it)}
        work = self._work(tree)
        tracked = tree.entries_in(work).keys()
        left_out = paths - tracked | strays.sources_left_out(tree, base, work, tracked)
        if left_out and (ignored := contents.ignored_all_along(tree, left_out, base)):
            raise GitError(
                f"git ignores {', '.join(self._named(ignored))}, which was written in "
                f"{self.root}. Undo that or `git add -f` it, then resume. Nothing was merged"
            )

    def hook(self) -> hooks.Hook | None:
        """The pre-commit hook, ready to be run on the work, if there is a hook and any work."""
        # The checkout's comes first: a tool may have generated it, and no agent here can edit it.
        if not (folder := hooks.folder_with_hook(self._main.top, self.folder)):
            return None
        with self._locked() as tree:
            own, files = self.own_work(), self._whole_work(tree)
            self._refuse_markers(files)
            if files == tree.tree_of(own.foundation):
                return None
            head = tree.commit(own.foundation, [own.intakes.current.tip], UNFINISHED, sign=False)
            return hooks.staged(tree, folder, head, files)

    def changed_since(self, files: str) -> list[str]:
        return self._named(self._main.differences(files, self._work(self._view(self._main))))

    def merge(
        self,
        call: str,
        message: str | None = None,
        *,
        writes: Collection[str] = (),
        current: bool = False,
    ) -> Merged | None:
        """Merge into the source as one commit, or raise having changed nothing there."""
        with self._locked() as tree:
            commit = self._commit(tree)
            self._refuse_markers(commit)
            if current:
                self._refuse_another_base()
            asked, target = Receipt(call, commit, None, sorted(writes)), tree.seen_from(self.source)
            message = message or self._summary(tree)
            return merging.merge(target, self, asked, message, current=current)

    def save(self) -> str:
        """Put the work on the branch, in a commit that `begin` takes back."""
        with self._locked() as tree:
            self.link()
            self._check_head(tree)
            return self._put_on_branch(tree, self._work(tree), UNFINISHED, is_final=False)

    def unsave(self) -> None:
        """Take back the commit that `save` made, so that others can follow on the branch."""
        if self.is_whole():
            self.begin(self.base)

    def changed_since_saved(self) -> bool:
        tree = self._view(self._main)
        return self.is_whole() and self._work(tree) != tree.tree_of(self._ref)

    def is_removable(self) -> bool:
        """Whether its folder can be removed without losing work."""
        if not (self.is_linked() and self.is_whole()):
            return self.is_linked()
        tree = self._view(self._main)
        return self._whole_work(tree) == tree.tree_of("HEAD") and not self.by_hand()

    def by_hand(self) -> list[str]:
        """The files that may be a person's, and that are no part of the work."""
        tree, files = self._view(self._main), "HEAD"
        if not (self.is_whole() and (paths := strays.by_hand(tree))):
            return []
        with suppress(GitError):
            files = self._work(tree)
        return sorted(paths - tree.entries_in(files).keys())

    def rescue(self, within: Path) -> str | None:
        """Copy the files that are `by_hand`, before the folder goes. Gives what to say of them."""
        if not (paths := self.by_hand()):
            return None
        with explained(f"keep what git ignores in {self.folder}", GitError):
            folder = strays.rescue(self._view(self._main), paths, within)
        return f"what may be yours, and is in no commit, is kept in {folder}: {first_few(paths)}"

    def close(self) -> tuple[str, bool]:
        """Remove the folder. Gives the last commit, and whether its branch is kept as unmerged."""
        with self._locked() as tree:
            commit = self._commit(tree) if self.is_whole() else self._last_commit()
            unmerged = not self._is_merged(commit)
            self._end(tree, commit, leave_at=commit if unmerged or not self._owns_branch else None)
        return commit, unmerged

    def discard(self, edited: Collection[str] = ()) -> tuple[str, list[str]]:
        """Remove the folder, and take the work off its branch as far as someone else's commit.

        `edited` are the paths that a person has changed. Gives a commit that holds the work, and
        what to say of anything that has been kept.
        """
        with self._locked() as tree:
            commit = last = self._closed_at() or self._last_commit()
            with suppress(GitError):  # What git cannot commit is not wanted either.
                if self.is_whole():
                    commit = tree.commit(self._work(tree), [last], UNFINISHED, sign=False)
            notices, paths = [], {self.inside + path for path in edited}
            if unsaved := paths and paths & self._main.differences(last, commit).keys():
                branch = f"{own_branch(self._main, self.folder)}-edits"
                tree.git("update-ref", HEADS + branch, commit)
                notices.append(f"your edit to {self._named(unsaved)[0]} is on the branch {branch}")
            if others := self._last_commit_of_another():
                notices.append(f"the branch {self.branch} stays: {others:.12} is not the run's")
            self._end(tree, commit, leave_at=others)
        return commit, notices

    def _end(self, tree: Repository, commit: str, *, leave_at: str | None) -> None:
        """With no commit to leave it at, the branch becomes what it was before the tree."""
        main = replace(self._main, lock=tree.lock)
        self._remove_stale_locks()
        atomic.replace(self._notes / "closed", commit.encode(), durable=False)
        if leave_at:
            atomic.replace(self._notes / "kept", leave_at.encode(), durable=False)
        with self._removing():
            if leave_at != commit and not main.checkout_on(self._ref):
                if not leave_at:
                    (self._notes / "kept").unlink(missing_ok=True)
                to = leave_at or (None if self._owns_branch else self._start())
                move = (self._ref, to) if to else ("-d", self._ref)
                main.git("update-ref", *move, ok=(0, 1))  # At worst a spare branch is left.

    def _start(self) -> str:
        """The commit that it began at, without any files that were not committed."""
        is_made = self._main.message_ends_with(self.base, contents.UNCOMMITTED)
        return self._main.git("rev-parse", f"{self.base}^") if is_made else self.base

    def _commit(self, tree: Repository) -> str:
        commit = self._put_on_branch(tree, self._whole_work(tree), self._message, is_final=True)
        tree.git("reset", "--quiet", commit, "--")
        return commit

    def _put_on_branch(self, tree: Repository, work: str, message: str, *, is_final: bool) -> str:
        """Commit `work` on this tree's branch, even if an agent has switched to another."""
        commit, *others = tree.heads()
        parents = [commit, *others] if is_final else [commit]
        if work != tree.tree_of(commit) or len(parents) > 1:
            commit = tree.commit(work, parents, message, sign=is_final)
        tree.git("update-ref", self._ref, commit)
        return commit

    def _summary(self, tree: Repository) -> str:
        """A merge's message, with the subjects of the commits that were made in the tree."""
        listing = ("--reverse", "--first-parent", "--format=* %s", f"{self.base}..{self._ref}")
        subjects = tree.git("log", "--invert-grep", "--grep=^pyflow: ", *listing, "--")
        return f"pyflow: {self._name}\n\n{subjects}"

    def _work(self, tree: Repository) -> str:
        self.link()
        return contents.work_in(tree, self.own_work().foundation)

    def _whole_work(self, tree: Repository) -> str:
        """The work as a git tree, or an error if that would leave any out."""
        self.link()
        base = self.own_work().foundation
        work = contents.work_in(tree, base)
        self._check_head(tree)
        contents.check_inner_repositories(tree, base, work)
        return work

    def _check_head(self, tree: Repository) -> None:
        if self._tip() in (None, self.base) or tree.is_ancestor(self._ref, "HEAD"):
            return
        raise GitError(
            f"HEAD in {self.folder} has left commits behind on {self.branch}. "
            "Switch back to that branch there, then resume"
        )

    def _last_commit(self) -> str:
        return self._tip() or self._closed_at() or self.base

    def _reopen(self, tree: Repository) -> None:
        """Mark it as open, and take back the commit that `save` made."""
        for note in ("closed", "kept"):
            (self._notes / note).unlink(missing_ok=True)
        tip = self._tip()
        if tip and tree.message_ends_with(tip, f"\n\n{UNFINISHED}"):
            tree.git("update-ref", self._ref, f"{tip}^")

    def _is_merged(self, commit: str) -> bool:
        """Whether nothing would be lost with its branch."""
        main = self._main
        merged = [self.base, *(each.work for each in Receipt.all_in(self._notes))]
        if commit in merged:
            return True
        trees = map(main.tree_of, [self.own_work().foundation, *filter(main.commit_of, merged)])
        if main.tree_of(commit) in trees:
            return True
        if self.onto is None and self.source.exists():
            return Repository.at(self.source).is_ancestor(commit, "HEAD")
        return main.is_ancestor(commit, self.onto or "HEAD")


def _is_branch_name(folder: Path, name: str) -> bool:
    return bool(name) and git(folder, "check-ref-format", "--branch", name, ok=(0, 128)) == name
