"""A request's body, sent in the pieces that it is kept in. Joining a long history would copy it twice a step."""

from collections.abc import Sequence

from aiohttp import Payload
from aiohttp.abc import AbstractStreamWriter


class Pieces(Payload):
    _autoclose = True

    def __init__(self, pieces: Sequence[bytes]) -> None:
        super().__init__(pieces, content_type="application/json")
        self._size = sum(map(len, pieces))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in self._value:
            await writer.write(piece)
