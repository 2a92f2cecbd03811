"""The name under which the cache keeps an agent call's answer: the same in every clone."""

from bisect import bisect_left, insort
from collections import defaultdict
from functools import cached_property

from pyflow._base.protocol import Json
from pyflow._engine.config import ResolvedConfig
from pyflow._engine.options import RunOptions
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow._journal.redaction import Redactor, names_a_secret
from pyflow._reuse.fingerprints import digest
from pyflow.vendors import _registry


class CacheKeys:
    def __init__(self, run: Run, options: RunOptions, config: ResolvedConfig) -> None:
        self._run, self._config, self._object = run, config, options.fake
        self._vendors: dict[str, Json] = {}
        self._numbers: dict[str, list[int]] = defaultdict(list)
        """For each request, the places among the attempt's calls at which it was made."""
        self._counted = 0

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor.here(self._config.project)

    def of(self, record: Record, vendor: str, schema: Json) -> str:
        """A call's key. `schema` is as the model sees it, with the titles that a record drops."""
        records = self._run.last.records
        for each in records[self._counted :]:
            if each.prompt is not None:
                insort(self._numbers[self._asked(each)], each.number)
        self._counted = len(records)
        # Three votes on one question have to stay three votes.
        asked = self._asked(record)
        nth = bisect_left(self._numbers[asked], record.number)
        parts = [asked, nth, schema, self._settings_of(vendor)]
        # An agent that may read more may answer otherwise.
        reads = sorted(self._config.grants.reads) if record.access == "read" else []
        return digest([*parts, *reads])

    def _asked(self, record: Record) -> str:
        """A digest of the request, less its worktree's id, which is new in each run."""
        request = {name: value for name, value in record.request.items() if name != "tree"}
        request.setdefault("vendor", self._config.vendors.default)
        return digest([record.access, sorted(request.items())])

    def _settings_of(self, vendor: str) -> Json:
        if vendor not in self._vendors:
            named = sorted(self._describe(vendor).items())
            self._vendors[vendor] = self.redactor([(k, _without_secrets(v)) for k, v in named])
        return self._vendors[vendor]

    def _describe(self, vendor: str) -> dict[str, Json]:
        if (given := self._object) is not None:
            held = getattr(given, "__dict__", {}).items()
            texts = {name: value for name, value in held if isinstance(value, str)}
            return texts | {"__class__": f"{type(given).__module__}.{type(given).__qualname__}"}
        choice = self._config.vendors
        settings = choice.settings.get(vendor) or _registry.settings_of(vendor, choice.tables)
        return settings._what_shapes_answers(choice.tables)


def _without_secrets(setting: Json) -> Json:
    """A setting less its secret variables, which change who pays and not the answer."""
    if not isinstance(setting, dict):
        return setting
    return [(k, _without_secrets(setting[k])) for k in sorted(setting) if not names_a_secret(k)]
