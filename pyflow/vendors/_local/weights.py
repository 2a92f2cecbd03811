"""Finds the folder that holds a model: the user's own, or one in Hugging Face's cache.

Files are fetched one by one, the weights last. `snapshot_download` would use a pool of threads
that Python waits for at exit, so that Ctrl-C would have to sit out the download.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from pyflow._base.text import headline
from pyflow.errors import AgentError
from pyflow.vendors._base import Activity

_NEEDED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_INDEX = "model.safetensors.index.json"
_OPTIONAL = ("generation_config.json", "chat_template.jinja", _INDEX)
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class Download:
    """A model's files. `folder` fetches them in a thread, which the event loop may `stop`."""

    def __init__(self, model: str, project: Path) -> None:
        self._model = model
        self._project = project
        self._news: Activity | None = None
        self._stopped = False

    def progress(self) -> Activity | None:
        """A sign of life only if bytes have come, so that a dead download counts as stalled."""
        news, self._news = self._news, None
        return news

    def stop(self) -> None:
        self._stopped = True

    def folder(self) -> Path:
        try:
            folder = self._project / Path(self._model).expanduser()
            if not folder.is_dir():
                if not _HUB_ID.fullmatch(self._model):
                    raise FileNotFoundError(f"there is no folder {folder}")
                folder = self._cached() or self._fetched()
            if lacking := _lacking(folder):
                raise FileNotFoundError(f"{folder} has no {', '.join(lacking)}")
        except Exception as error:
            raise AgentError(
                f"cannot get the model {self._model}: {headline(str(error), 300).rstrip('.')}. "
                "Name a Hugging Face model or a folder with safetensors weights; a download needs "
                "the network, and a gated model needs HF_TOKEN",
                kind="unavailable",
            ) from None
        return folder

    def _cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self._model, _NEEDED[0])
        if isinstance(config, str) and not _lacking(Path(config).parent):
            return Path(config).parent
        return None

    def _fetched(self) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        quiet, loud = self._bar(shown=False), self._bar(shown=True)
        folder = Path(hf_hub_download(self._model, _NEEDED[0], tqdm_class=quiet)).parent

        def fetch(name: str, bar: Any) -> None:
            # The folder is named for its commit, which keeps all the files of one version.
            hf_hub_download(self._model, name, revision=folder.name, tqdm_class=bar)

        for name in (*_NEEDED[1:], *_OPTIONAL):
            try:
                fetch(name, quiet)
            except EntryNotFoundError as error:
                # A mirror's plain 404 comes wrapped in the same error as a network that is down.
                response = getattr(error, "response", getattr(error.__cause__, "response", None))
                if getattr(response, "status_code", None) != 404:
                    raise
        for name in _shards(folder):
            fetch(name, loud)
        return folder

    def _bar(self, *, shown: bool) -> Any:
        from huggingface_hub.utils.tqdm import tqdm

        download = self

        class Bar(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                pace = 0.2 if sys.stderr.isatty() else 5
                options.update(disable=not shown, mininterval=pace)
                super().__init__(*args, **options)  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                if download._stopped:
                    raise RuntimeError("the download was cancelled")
                super().update(n)
                share = f" ({self.n / self.total:.0%})" if shown and self.total else ""
                download._news = Activity(f"downloading {download._model}{share}")

        return Bar


def _shards(folder: Path) -> list[str]:
    if not (folder / _INDEX).is_file():
        return ["model.safetensors"]
    return sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))


def _lacking(folder: Path) -> list[str]:
    return [name for name in (*_NEEDED, *_shards(folder)) if not (folder / name).is_file()]
