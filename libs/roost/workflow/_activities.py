"""Running activities from workflow code."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from roost._definitions import signature_of
from roost._failures import from_failure
from roost._payloads import UNSET, check_options, checked, seconds
from roost.common import RetryPolicy
from roost.exceptions import ActivityError
from roost.workflow._instance import current
from roost.workflow._step import Step, from_here
from roost_domain.errors import InvalidError
from roost_domain.workflows import facts

T = TypeVar("T")


class ActivityCancellationType(StrEnum):
    TRY_CANCEL = "try"
    """Tell the activity, and go on at once."""
    WAIT_CANCELLATION_COMPLETED = "wait"
    ABANDON = "abandon"
    """Let it run."""


class ActivityHandle(Step[T]):
    """A future of the activity's result."""


class ActivityConfig(TypedDict, total=False):
    task_queue: str | None
    result_type: Any
    schedule_to_close_timeout: timedelta | None
    schedule_to_start_timeout: timedelta | None
    start_to_close_timeout: timedelta | None
    heartbeat_timeout: timedelta | None
    retry_policy: RetryPolicy | None
    cancellation_type: ActivityCancellationType


def _retry(policy: RetryPolicy) -> facts.Retry:
    if isinstance(policy.non_retryable_error_types, str):
        raise InvalidError("non_retryable_error_types is a list of names; put the name in brackets")
    return checked(
        facts.Retry,
        initial_interval=seconds(policy.initial_interval),
        backoff_coefficient=policy.backoff_coefficient,
        maximum_interval=seconds(policy.maximum_interval),
        maximum_attempts=policy.maximum_attempts,
        expiration_interval=seconds(policy.expiration_interval),
        non_retryable_error_types=list(policy.non_retryable_error_types or ()),
    )


def _explain(name: str, failure: facts.Failure) -> ActivityError:
    cause = from_failure(failure)
    error = ActivityError(f"activity {name!r} failed: {cause}", activity_type=name)
    error.__cause__ = cause
    return error


@overload
def start_activity(
    activity: Callable[..., Awaitable[T]],
    arg: Any = ...,
    *,
    args: Sequence[Any] = ...,
    **config: Unpack[ActivityConfig],
) -> ActivityHandle[T]: ...
@overload
def start_activity(
    activity: Callable[..., T], arg: Any = ..., *, args: Sequence[Any] = ..., **config: Unpack[ActivityConfig]
) -> ActivityHandle[T]: ...
@overload
def start_activity(
    activity: str, arg: Any = ..., *, args: Sequence[Any] = ..., **config: Unpack[ActivityConfig]
) -> ActivityHandle[Any]: ...
def start_activity(
    activity: Callable[..., Any] | str, arg: Any = UNSET, *, args: Sequence[Any] = (), **config: Unpack[ActivityConfig]
) -> ActivityHandle[Any]:
    """Schedule an activity. Awaiting the handle gives its result, or raises ActivityError."""
    instance, signature = current(), signature_of(activity, "activity")
    check_options(config, ActivityConfig, "an activity")
    if config.get("start_to_close_timeout") is None and config.get("schedule_to_close_timeout") is None:
        raise InvalidError(f"{signature.title} needs a start_to_close_timeout or a schedule_to_close_timeout")
    policy = config.get("retry_policy")
    handle: ActivityHandle[Any] = ActivityHandle(
        instance,
        partial(signature.decode_result, hint=config.get("result_type")),
        partial(_explain, signature.name),
        ActivityCancellationType(config.get("cancellation_type", "try")).value,
        is_activity=True,
    )
    instance.begin(
        handle,
        facts.ActivityScheduled,
        name=signature.name,
        task_queue=config.get("task_queue") or instance.started.launch.task_queue,
        args=signature.encode_args(arg, args),
        schedule_to_start=seconds(config.get("schedule_to_start_timeout")),
        start_to_close=seconds(config.get("start_to_close_timeout")),
        schedule_to_close=seconds(config.get("schedule_to_close_timeout")),
        heartbeat=seconds(config.get("heartbeat_timeout")),
        retry=_retry(policy) if policy else None,
    )
    return handle


@overload
def execute_activity(
    activity: Callable[..., Awaitable[T]],
    arg: Any = ...,
    *,
    args: Sequence[Any] = ...,
    **config: Unpack[ActivityConfig],
) -> Coroutine[Any, Any, T]: ...
@overload
def execute_activity(
    activity: Callable[..., T], arg: Any = ..., *, args: Sequence[Any] = ..., **config: Unpack[ActivityConfig]
) -> Coroutine[Any, Any, T]: ...
@overload
def execute_activity(
    activity: str, arg: Any = ..., *, args: Sequence[Any] = ..., **config: Unpack[ActivityConfig]
) -> Coroutine[Any, Any, Any]: ...
def execute_activity(
    activity: Callable[..., Any] | str, arg: Any = UNSET, *, args: Sequence[Any] = (), **config: Unpack[ActivityConfig]
) -> Coroutine[Any, Any, Any]:
    """Run an activity, and give its result. Raises ActivityError."""
    return from_here(lambda: start_activity(activity, arg, args=args, **config))
