"""WebSearch, and the search engines that it can use where the model's provider has none."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from oarlock.protocol.errors import ToolError
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.files import MB

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"
MAX_HITS = 10
SECONDS = 30

Engine = Callable[[str], Awaitable[ToolReply]]


class SearchArguments(Arguments):
    query: Annotated[str, Meta(min_length=1, max_length=2000, description="What to look for.")]


class WebSearch(Builtin[SearchArguments]):
    """With no `engine`, the session gives it one, or leaves it out."""

    description = "Search the web, for what may have changed since your training. Cite the URLs that you rely on."
    arguments = SearchArguments
    read_only = True
    local = False

    def __init__(self, engine: Engine | None = None) -> None:
        super().__init__()
        self.engine = engine

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        if self.engine is None:
            raise ToolError("No search engine is set up.")
        return await self.engine(self.parse(input).query)


class _Hit(Struct):
    url: str = ""
    title: str | None = ""
    content: str | None = ""
    description: str | None = ""


class _Hits(Struct):
    """SearXNG has its results at the top, and Brave under `web`."""

    results: list[_Hit] = []
    web: "_Hits | None" = None


def searxng(url: str) -> Engine:
    url = url.rstrip("/").removesuffix("/search") + "/search"
    return _engine("SearXNG", url, {"format": "json"}, {}, "Check that its settings allow the format json.")


def brave(key: str, url: str = BRAVE_URL) -> Engine:
    params = {"count": str(MAX_HITS), "text_decorations": "false"}
    advice = "The query may be too long, or BRAVE_API_KEY wrong."
    return _engine("Brave Search", url, params, {"x-subscription-token": key}, advice)


def _engine(name: str, url: str, params: Mapping[str, str], headers: Mapping[str, str], advice: str) -> Engine:
    async def search(query: str) -> ToolReply:
        import aiohttp

        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(SECONDS), trust_env=True) as http,
                http.get(url, params={"q": query, **params}, headers=headers, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    passing = response.status == 429 or response.status >= 500
                    raise ToolError(f"{name} answered {response.status}. {'Try again later.' if passing else advice}")
                body = b""
                while len(body) < 5 * MB and (chunk := await response.content.read(MB)):
                    body += chunk
            found = msgspec.json.decode(body, type=_Hits)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ToolError(f"{name} failed: {str(error) or 'it timed out'}.") from None
        hits = (found.web or found).results[:MAX_HITS]
        lines = (f"{hit.title or ''}\n{hit.url}\n{hit.content or hit.description or ''}".strip() for hit in hits)
        return ToolReply("\n\n".join(lines) or "Nothing was found.")

    return search
