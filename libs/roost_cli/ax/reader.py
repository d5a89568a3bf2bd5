"""Blocking GETs that give plain JSON, for the commands that only read.

The SDK takes several times as long to import as `ax get` takes to run. Everything that writes or streams uses the SDK.
"""

import http.client
import time
from contextlib import closing
from urllib.parse import urlsplit

from roost import _wire
from roost._endpoint import find_endpoint
from roost._trust import blocking_connection
from roost_cli.ax.output import Json
from roost_domain.errors import UnavailableError


class Reader:
    def __init__(self, server: str | None) -> None:
        self._endpoint = find_endpoint(server)

    def get(self, path: str, query: _wire.Query | None = None) -> Json:
        patience = _wire.Patience(_wire.FIRST_CONTACT_SECONDS)
        while True:
            try:
                return self._get_once(_wire.with_query(path, query))
            except UnavailableError as error:
                time.sleep(patience.pause_after(error))

    def items(self, path: str, query: _wire.Query, limit: int | None = None) -> list[Json]:
        items, token = [], None
        while True:
            page = self.get(
                path, {**query, "limit": min(limit or _wire.PAGE_SIZE, _wire.PAGE_SIZE), "pageToken": token}
            )
            items += page["items"]
            if not (token := page.get("nextPageToken")) or (limit and len(items) >= limit):
                return items[:limit]

    def _get_once(self, target: str) -> Json:
        server = self._endpoint.server
        url = urlsplit(server)
        try:
            with closing(blocking_connection(url, _wire.ANSWER_SECONDS)) as connection:
                connection.request(
                    "GET", url.path + target, headers={"Authorization": f"Bearer {self._endpoint.token}"}
                )
                response = connection.getresponse()
                body = response.read()
        except (OSError, http.client.IncompleteRead) as error:
            raise _wire.no_answer(server, error) from error
        except http.client.HTTPException:
            raise _wire.stranger(server) from None
        if response.status >= 300:
            raise _wire.refusal(server, response.status, body)
        answer: Json = _wire.decode_answer(server, body)
        return answer
