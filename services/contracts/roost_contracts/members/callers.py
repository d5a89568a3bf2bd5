"""Who calls a node: the holder of a token, a Task, for which its worker vouches, or an edge node."""

from roost_domain.relay.members import Member
from roost_domain.relay.nodes import EdgeNode
from roost_domain.tokens import Grant
from roost_platform.relay.passes import TaskPass


class TaskGrant(Grant):
    """Its roles say too much: a route refuses it unless it expects tasks."""

    task: TaskPass

    @classmethod
    def of(cls, task: TaskPass) -> "TaskGrant":
        name = f"task:{task.atespace}/{task.name}"  # No token can have this name.
        return cls.model_construct(name=name, roles=["write"], atespaces=[task.atespace], task=task)

    @property
    def member(self) -> str:
        return f"{self.task.atespace}/{self.task.name}"


class NodeGrant(Grant):
    """An edge node that has proved its key. All that it can do is get its ticket."""

    node: EdgeNode


def is_admin(grant: Grant) -> bool:
    return "admin" in grant.roles


def may_speak_for(grant: Grant, member: Member, node: str) -> bool:
    """The signature says who sent it. But a fork has its parent's keys, so a task speaks only through its own wall."""
    task_id = grant.task.id if isinstance(grant, TaskGrant) else None
    return (
        member.node == node and grant.covers(member.atespace) and task_id == (member.task.id if member.task else None)
    )
