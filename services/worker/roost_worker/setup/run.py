"""One go at a set-up's remaining steps. Each is recorded as it ends, so a cut costs only the step that it hit."""

import posixpath
from typing import Any

from roost_domain.config.workspace import GitRepo, Mcp, McpRegistry
from roost_domain.errors import ConflictError, RoostError
from roost_domain.setup import mcp, steps
from roost_domain.setup.git import Pin
from roost_domain.setup.steps import Listing, Progress, Step, digest, source_id
from roost_domain.setup.text import beginning
from roost_domain.tasks.facts import SetupWarned, StartProgressed
from roost_domain.tasks.reports import MAX_SETUP_WARNINGS, FencedError, Note
from roost_platform.secrets.reading import Secrets
from roost_worker.guests.configuration import secret_env
from roost_worker.guests.stay import Stay
from roost_worker.setup import git, remotes
from roost_worker.setup.console import Console
from roost_worker.setup.goal import GoalAgent
from roost_worker.setup.plan import inputs_of

_NOTE = "setup"
_MAX_FAILURE, _MAX_WARNING = 1500, 500


async def run_setup(stay: Stay, secrets: Secrets) -> bool:
    """Go on from where `stay.notes.get("setup")` says, to the end. Raises RoostError with what went wrong.
    Returns whether the outcome is what the plan's hash stands for, so that later tasks may start from it.

    It is cancelled before a checkpoint, and called again afterwards, here or on another worker. It is also
    called on a copy of a finished set-up, where it only reports that set-up's warnings again.
    """
    console = Console(stay.sandbox, (await secret_env(stay.state, secrets)).values())
    run = _Run(stay, console)
    seen = {inputs_of(stay.tenure, stay.sandbox.shape)}

    def look() -> None:
        seen.add(inputs_of(stay.tenure, stay.sandbox.shape))

    stay.tenure.on_rebind.append(look)
    try:
        async with console.logging():
            await run.to_the_end()
    finally:
        stay.tenure.on_rebind.remove(look)
    look()
    return run.progress.is_pattern and seen == {run.progress.inputs}


class _Run:
    def __init__(self, stay: Stay, console: Console) -> None:
        self.progress = Progress.model_validate(stay.notes.get(_NOTE) or {})
        self._stay = stay
        self._console = console
        self._warnings: list[str] = []
        """Those of the step in hand. They count once it has ended."""

    async def to_the_end(self) -> None:
        stay = self._stay
        every = steps.steps_of(stay.state.spec.workspaces, stay.bindings.workspaces)
        done = set(self.progress.done)
        self._record(done=[step.id for step in every if step.id in done])
        if len(self.progress.done) == len(every):
            self._console.say("restored from a snapshot of the finished set-up")
        await self._report_warnings()
        for step in every[len(self.progress.done) :]:
            await self._take(step)
            await self._report_warnings()
        self._record(pins={}, listings={})

    async def _take(self, step: Step) -> None:
        if step.title:
            await self._stay.tenure.report(Note(StartProgressed(message=step.title)))
            self._console.say(step.title)
        self._warnings = []
        try:
            await self._perform(step)
        except FencedError:
            raise
        except RoostError as error:
            message = beginning(f"{step.title or step.directory} failed: {error}", _MAX_FAILURE, self._console.hidden)
            self._console.say(message)
            if isinstance(step.work, steps.Clone):  # The fix may be a push.
                self._record(pins={k: v for k, v in self.progress.pins.items() if k != source_id(step.work.repo)})
            raise ConflictError(message) from None
        warnings = list(dict.fromkeys(self.progress.warnings + self._warnings))[:MAX_SETUP_WARNINGS]
        self._record(done=[*self.progress.done, step.id], warnings=warnings)

    async def _perform(self, step: Step) -> None:
        console = self._console
        match step.work:
            case steps.MakeDirectory(path):
                await console.make_directory(path)
            case steps.Clone(repo, path):
                await git.clone(console, repo, await self._pin(repo, step.directory), path)
            case steps.WriteFiles(contents):
                await console.write({path: text.encode() for path, text in contents.items()})
            case steps.CopySkills() as work:
                await self._copy_skills(work, step.directory)
            case steps.ListServers(wanted):
                await self._list_servers(wanted, posixpath.join(step.directory, mcp.FILE))
            case steps.RunCommand(line):
                console.check(await console.shell(line, step.directory))
            case steps.ReachGoal(goal):
                if not await GoalAgent(self._stay, console, step.directory).reach(goal):
                    self._warn("the model ended its work on the goal without saying that it was reached", passing=True)

    async def _pin(self, repo: GitRepo, cwd: str) -> Pin:
        return self.progress.pins.get(source_id(repo)) or await git.ask_remote(self._console, repo, cwd)

    async def _copy_skills(self, work: steps.CopySkills, cwd: str) -> None:
        registry = work.registry
        if registry.provider != "git":
            return self._warn(f"the skills provider {registry.provider!r} is not known; use `provider: git`")
        if not (repo := work.repo):
            return self._warn("a skills registry has no `project`; give the repository's URL there")
        try:
            names = await git.copy_skills(self._console, repo, await self._pin(repo, cwd), registry.query, work.path)
        except RoostError as error:
            return self._warn(f"no skills were taken from {repo.repo}: {error}", passing=True)
        if not names:
            return self._warn(f"{repo.repo} has no SKILL.md folder that matches {registry.query or ''!r}")
        return self._console.say(beginning(f"copied to {work.path}: {', '.join(names)}", 2000))

    async def _list_servers(self, wanted: Mcp, path: str) -> None:
        state = self._stay.state
        servers: dict[str, mcp.Entry] = {}
        given = {each.name for each in state.spec.env} | set(state.image.env if state.image else ())
        for registry in wanted.registries:
            listing = await self._listing(registry)
            servers |= listing.servers
            for warning in listing.warnings:
                self._warn(warning)
        for name, entry in servers.items():
            if lacking := sorted(mcp.variables_of(entry) - given):
                self._warn(f"the MCP server {name} needs {', '.join(lacking)} in the task's env")
        servers |= {server.name: mcp.own_entry(server) for server in wanted.servers}
        await self._console.write({path: mcp.merged(await self._console.read(path), servers)})

    async def _listing(self, registry: McpRegistry) -> Listing:
        try:
            return self.progress.listings.get(digest(registry)) or await remotes.look_up(self._stay.outbound, registry)
        except RoostError as error:
            where = registry.project or mcp.OFFICIAL_REGISTRY
            self._warn(f"the MCP registry {where} could not be read: {error}", passing=True)
            return Listing()

    def _warn(self, message: str, *, passing: bool = False) -> None:
        self._warnings.append(beginning(message, _MAX_WARNING, self._console.hidden))
        self._console.say(f"warning: {self._warnings[-1]}")
        if passing:
            self._record(is_pattern=False)

    async def _report_warnings(self) -> None:
        for message in self.progress.warnings:
            if message not in self._stay.state.setup_warnings:
                await self._stay.tenure.report(Note(SetupWarned(message=message)))

    def _record(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
        self._stay.notes.set(_NOTE, self.progress.model_dump(mode="json"))
