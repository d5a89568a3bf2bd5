"""Workspaces, Gateways, Models, Secrets and Quotas. `apply` writes them; a Secret's values never come back."""

from roost.client._base import DEFAULT_TIMEOUT, BaseClient
from roost.client._http import decode
from roost_domain.config.gateway import Gateway
from roost_domain.config.model import Model
from roost_domain.config.quota import Quota
from roost_domain.config.secret import Rotation, Secret
from roost_domain.config.workspace import Workspace
from roost_domain.events import Event


class ConfigCalls(BaseClient):
    """Events come newest first."""

    async def get_workspace(self, name: str, *, atespace: str | None = None) -> Workspace:
        return await self._get(Workspace, "workspaces", name, atespace)

    async def list_workspaces(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Workspace]:
        return await self._list(Workspace, "workspaces", atespace, all_atespaces, {"labelSelector": selector})

    async def list_workspace_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        return await self._events("workspaces", name, limit, atespace)

    async def delete_workspace(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("workspaces", name, atespace), wait=False, timeout=timeout)

    async def get_gateway(self, name: str, *, atespace: str | None = None) -> Gateway:
        return await self._get(Gateway, "gateways", name, atespace)

    async def list_gateways(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Gateway]:
        return await self._list(Gateway, "gateways", atespace, all_atespaces, {"labelSelector": selector})

    async def list_gateway_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        return await self._events("gateways", name, limit, atespace)

    async def delete_gateway(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("gateways", name, atespace), wait=False, timeout=timeout)

    async def get_model(self, name: str, *, atespace: str | None = None) -> Model:
        return await self._get(Model, "models", name, atespace)

    async def list_models(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Model]:
        return await self._list(Model, "models", atespace, all_atespaces, {"labelSelector": selector})

    async def list_model_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        return await self._events("models", name, limit, atespace)

    async def delete_model(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("models", name, atespace), wait=False, timeout=timeout)

    async def get_secret(self, name: str, *, atespace: str | None = None) -> Secret:
        return await self._get(Secret, "secrets", name, atespace)

    async def list_secrets(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Secret]:
        return await self._list(Secret, "secrets", atespace, all_atespaces, {"labelSelector": selector})

    async def list_secret_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        return await self._events("secrets", name, limit, atespace)

    async def delete_secret(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("secrets", name, atespace), wait=False, timeout=timeout)

    async def get_quota(self, name: str, *, atespace: str | None = None) -> Quota:
        """`status.used` says what the atespace uses."""
        return await self._get(Quota, "quotas", name, atespace)

    async def list_quotas(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Quota]:
        return await self._list(Quota, "quotas", atespace, all_atespaces, {"labelSelector": selector})

    async def list_quota_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        return await self._events("quotas", name, limit, atespace)

    async def delete_quota(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("quotas", name, atespace), wait=False, timeout=timeout)

    async def rotate_secrets(self, *, timeout: float = DEFAULT_TIMEOUT) -> Rotation:
        """Encrypt every Secret anew. Needs the admin role on every atespace."""
        return decode(Rotation, await self._http.call("POST", "/v1/secrets/rotate", silence=timeout))
