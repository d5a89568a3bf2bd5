"""The wall's name server. It answers for allowed names alone, and asks nobody, so no query carries anything out."""

import asyncio
import socket
import time
from contextlib import suppress

from roost_domain.egress.addresses import literal
from roost_domain.egress.book import Book
from roost_domain.token_bucket import TokenBucket
from roost_worker.egress.sockets import until_readable
from roost_worker.guests.stay import Stay

_NOTE = "addresses"
_QUERIES_PER_SECOND, _BURST = 200, 400
_MAX_QUERY_BYTES = 1024
_TTL_SECONDS, _IDLE_SECONDS = 30, 10


class Names:
    def __init__(self, stay: Stay) -> None:
        self.book = Book(stay.notes.get(_NOTE))
        self._stay = stay
        self._rate = TokenBucket(_QUERIES_PER_SECOND, _BURST)

    async def serve_datagrams(self, sock: socket.socket) -> None:
        """Until cancelled. Queries past the rate wait in the socket's buffer, and past that are dropped."""
        while True:
            try:
                query, sender = sock.recvfrom(_MAX_QUERY_BYTES)
            except BlockingIOError:
                await until_readable(sock)
                continue
            if answer := await self._answer(query):
                with suppress(OSError):
                    sock.sendto(answer, sender)

    async def serve_stream(self, sock: socket.socket) -> None:
        loop, pending = asyncio.get_running_loop(), b""
        while (size := int.from_bytes(pending[:2])) <= _MAX_QUERY_BYTES:
            async with asyncio.timeout(_IDLE_SECONDS):
                if len(pending) < 2 + size:
                    if not (data := await loop.sock_recv(sock, _MAX_QUERY_BYTES)):
                        return
                    pending += data
                elif answer := await self._answer(pending[2 : 2 + size]):
                    pending = pending[2 + size :]
                    await loop.sock_sendall(sock, len(answer).to_bytes(2) + answer)
                else:
                    return

    async def _answer(self, wire: bytes) -> bytes | None:
        # Most tasks never ask, and the library is slow to load.
        from dns import exception, message, opcode, rcode, rdataclass, rdatatype, rrset

        await asyncio.sleep(self._rate.take(time.monotonic()))
        if self._stay.sandbox.busy or not self._stay.lease.valid:
            return None  # An address given out during a checkpoint could be missing from its notes.
        try:
            query = message.from_wire(wire, question_only=True)
            response = message.make_response(query, recursion_available=True)
        except exception.DNSException:
            return None
        if query.opcode() != opcode.QUERY or [each.rdclass for each in query.question] != [rdataclass.IN]:
            response.question = []
            response.set_rcode(rcode.NOTIMP)
            return response.to_wire()
        (question,) = query.question
        name, wants_address = question.name.to_text(omit_final_dot=True).lower(), question.rdtype == rdatatype.A
        if (address := self._address_of(name)) is None:
            response.set_rcode(rcode.NXDOMAIN)
            if wants_address:  # One look-up is several queries.
                self._stay.outbound.denials.add(name, None, self._stay.outbound.policy.why_not)
        elif wants_address:
            response.answer.append(rrset.from_text(question.name, _TTL_SECONDS, "IN", "A", address))
        return response.to_wire()

    def _address_of(self, name: str) -> str | None:
        if name in ("localhost", self._stay.state.name) or name.endswith(".localhost"):
            return "127.0.0.1"
        if literal(name) is not None or name.endswith(".arpa") or not self._stay.outbound.policy.allows(name, None):
            return None
        is_new, address = name not in self.book, self.book.address_of(name)
        if is_new:
            self._stay.notes.set(_NOTE, self.book.to_json())
        return address
