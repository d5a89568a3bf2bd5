"""Task trees: a parent hears when a child has ended, and takes its children along when it goes."""

from roost_controller.acting import CONTROLLER
from roost_domain.tasks import commands
from roost_domain.tasks.family import DeleteDescendant, RemoveChild, descends_from, parent_told
from roost_domain.tasks.state import TaskState
from roost_platform.repository import Repository


class Family:
    def __init__(self, tasks: Repository[TaskState]) -> None:
        self._tasks = tasks

    async def tend(self, state: TaskState) -> bool:
        """For each task that is due. False holds back the rest of its reconciling, such as its final deletion."""
        if state.terminating:
            return state.holder is None and await self._let_go(state)
        if state.parent is None:
            return True
        parent_key = state.atespace, state.parent.name
        parent = (await self._tasks.load(parent_key)).state
        if parent is None or parent.id != state.parent.id:  # It was created just as its parent went.
            await self._tasks.execute(state.key, commands.delete, CONTROLLER)
            return False
        if state.ended and not state.parent_told:
            ending = (await self._tasks.load(state.key)).origin
            await self._tasks.execute(parent_key, commands.Wake(parent.id, child=state.name), CONTROLLER.after(ending))
            await self._tasks.execute(state.key, parent_told, CONTROLLER)
        return True

    async def _let_go(self, state: TaskState) -> bool:
        remain = False
        deletion = CONTROLLER.after((await self._tasks.load(state.key)).origin) if state.children else CONTROLLER
        for name in state.children:
            child = (await self._tasks.execute((state.atespace, name), DeleteDescendant(state), deletion)).head.state
            remain |= child is not None and descends_from(child, state)
        if not remain:
            for ancestor in filter(None, {state.parent, state.root}):
                await self._tasks.execute(
                    (state.atespace, ancestor.name), RemoveChild(ancestor.id, state.name), CONTROLLER
                )
        return not remain
