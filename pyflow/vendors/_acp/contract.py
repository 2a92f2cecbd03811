"""Checks a profile against the installed agent, by opening sessions and never prompting them."""

from dataclasses import dataclass
from typing import Literal, get_args

from pyflow.errors import AgentError
from pyflow.vendors._acp.failures import explain
from pyflow.vendors._acp.launch import Launch, Launcher
from pyflow.vendors._acp.link import Link, Refusal
from pyflow.vendors._acp.session import Session, Unlisted
from pyflow.vendors._acp.settings import AgentSettings
from pyflow.vendors._acp.wire import dig
from pyflow.vendors._base import Access, Request, Site

Verdict = Literal["agrees", "drift", "unobserved"]


@dataclass(frozen=True)
class ContractResult:
    """`lines` say what was seen. Drift outranks what could not be observed."""

    verdict: Verdict
    lines: tuple[str, ...]


async def check_contract(settings: AgentSettings, site: Site) -> ContractResult:
    """Whether the agent starts, offers what its profile relies on, and takes each access's mode."""
    launcher = Launcher(settings, site)
    findings: list[tuple[Verdict, str]] = []
    links: dict[Launch, Link] = {}
    try:
        for access in get_args(Access):
            launch = launcher.launch(Request(prompt="", access=access))
            link = links[launch] = links.get(launch) or launcher.start(launch)
            await link.ready()
            findings += _check_greeting(launcher, link)
            findings += await _check_session(launcher, link, access)
    except Refusal as refusal:
        findings.append(("unobserved", str(explain(refusal, settings.name, launcher.profile))))
    except AgentError as error:
        findings.append(("unobserved", str(error)))
    finally:
        await Link.stop_all(links.values())
        if launcher.responses:
            launcher.responses.close()
    verdicts = {verdict for verdict, _ in findings}
    order: tuple[Verdict, ...] = ("drift", "unobserved", "agrees")
    lines = (line if kind == "agrees" else f"{kind}: {line}" for kind, line in findings)
    return ContractResult(next(v for v in order if v in verdicts), tuple(dict.fromkeys(lines)))


def _check_greeting(launcher: Launcher, link: Link) -> list[tuple[Verdict, str]]:
    profile = launcher.profile
    version = dig(link.greeting and link.greeting.agent_info, "version") or "unknown"
    tested = f" (tested with {profile.version})" if profile.version not in ("", version) else ""
    findings: list[tuple[Verdict, str]] = [("agrees", f"version {version}{tested}")]
    for path in profile.capabilities:
        if link.offers(*path.split(".")):
            findings.append(("agrees", f"offers {path}"))
        else:
            findings.append(("drift", f"does not offer {path}"))
    return findings


async def _check_session(
    launcher: Launcher, link: Link, access: Access
) -> list[tuple[Verdict, str]]:
    profile, project = launcher.profile, launcher.site.project
    request = Request(prompt="", access=access, root=project, cwd=project)
    session = await Session.new(link, profile, launcher.session(link, request))
    findings: list[tuple[Verdict, str]] = []
    if models := session.option("model"):
        findings.append(("agrees", f"models: {', '.join(models.values)}"))
    elif profile.package:
        findings.append(("drift", "offers no choice of model"))
    request.model = launcher.settings.model
    try:
        try:
            await session.configure(request, started_with_model=False)
        except Unlisted:
            if not profile.model_env:
                raise
            request.model = None  # only a paid call would tell whether it exists
            await session.configure(request, started_with_model=False)
    except AgentError as error:
        if error.kind not in ("model_refused", "tool_denied"):
            raise
        findings.append(("drift", str(error)))
    else:
        mode = profile.modes.get(access)
        how = f"takes the mode {mode!r}" if mode else "no mode is named, so it keeps its own"
        findings.append(("agrees", f'access="{access}": {how}'))
    await session.close()
    return findings
