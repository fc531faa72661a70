"""The models of one session: its own, its fallback and its subagents'; and the web search that they can do."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

from oarlock.models.contract import Model, ModelRequest, Reply
from oarlock.models.endpoint import canonical_name, find_endpoint
from oarlock.models.providers import PROVIDERS
from oarlock.models.remote import HttpModel
from oarlock.protocol.content import Message, TextBlock, text_of
from oarlock.protocol.errors import ConfigError, ModelError, ToolError
from oarlock.protocol.events import Spent
from oarlock.protocol.spec import AgentSpec
from oarlock.runtime.merging import CREDENTIALS
from oarlock.runtime.services import Services
from oarlock.tools.builtin.websearch import BRAVE_URL, Engine, brave, searxng
from oarlock.tools.contract import ToolReply

#: What agent files call the tiers.
FAMILIES = ("haiku", "sonnet", "opus")
_SEARCH_PROMPT = "Search the web for the user's query. Report what the pages say, with their dates and URLs."


class _Foreign:
    """The model of a runner that calls it by itself."""

    def __init__(self, name: str) -> None:
        self.name = name

    def stream(self, request: ModelRequest) -> NoReturn:
        raise ConfigError("This runner does not declare Capabilities(models=True), so it has no model of Oarlock's.")


class Models:
    def __init__(self, services: Services, spec: AgentSpec, given: Mapping[str, Any], *, ours: bool) -> None:
        self._services, self._spec, self._given = services, spec, given
        own = given.get("model")
        if services.stand_in or not ours:
            self.main: Model = services.stand_in or _Foreign(spec.model or "")
        elif isinstance(own, str | None):
            self.main = self._remote(spec.model, ours=True)
        elif unused := [key for key in CREDENTIALS if given.get(key)]:
            raise ConfigError(f"{unused[0]} has no effect on a model object. Configure the object itself.")
        else:
            self.main = own
        self.all = [self.main]
        fallback = given.get("fallback_model") or spec.fallback_model
        self.fallback = self.other(fallback) if fallback and ours else None

    def other(self, name: str | Model, *, same_provider: bool = False) -> Model:
        """On the session's own provider, it shares the session's endpoint and key."""
        if self._services.stand_in or isinstance(self.main, _Foreign):
            return self.main
        main = self.main.endpoint if isinstance(self.main, HttpModel) else None
        if name == "inherit" or name in FAMILIES:
            tiers = PROVIDERS[main.provider].tiers if main and not self._spec.base_url else None
            if not (main and tiers) or name == "inherit":
                return self.main
            name = f"{main.provider}:{tiers[FAMILIES.index(str(name))]}"
        if isinstance(name, str):
            provider, id = canonical_name(name, self._services.model_environ(), self._services.config)
            ours = main is not None and provider == main.provider
            if same_provider and not ours:
                raise ConfigError(f"{provider} is not the provider of this session.")
            name = self._remote(f"{provider}:{id}", ours=ours)
        self.all.append(name)
        return name

    def _remote(self, name: str | None, *, ours: bool) -> HttpModel:
        given, config = self._given if ours else {}, self._services.config
        base_url = self._spec.base_url if ours else None
        environ = self._services.model_environ()
        endpoint = find_endpoint(name, given.get("api_key"), base_url, given.get("headers") or {}, environ, config)
        return HttpModel(endpoint, self._services.pool, config.idle_timeout)

    def secrets(self) -> list[str]:
        if isinstance(self.main, _Foreign):
            return [self._given.get("api_key") or "", *(self._given.get("headers") or {}).values()]
        return [secret for model in self.all if isinstance(model, HttpModel) for secret in model.endpoint.secrets]

    async def check_priced(self, limit: str) -> None:
        for model in self.all:
            if isinstance(model, HttpModel) and not await model.is_priced():
                raise ConfigError(
                    f"{limit} needs the price of {model.name}, which is not known. Give it `prices` in "
                    f"{self._services.home / 'config.toml'}."
                )

    def search_engine(self) -> Engine | None:
        config = self._services.config.search
        if self._services.stand_in:
            return getattr(self._services.stand_in, "search", None)
        if isinstance(self.main, HttpModel) and self.main.can_search:
            return partial(_search, self.main)
        if url := config.searxng_url or os.environ.get("SEARXNG_URL", "").strip():
            return searxng(url)
        key = self._services.model_environ().get("BRAVE_API_KEY", "").strip()
        return brave(key, config.brave_url or BRAVE_URL) if key else None


async def _search(model: HttpModel, query: str) -> ToolReply:
    """In a request of its own, so that rules and hooks see the search, and no provider's blocks enter the history."""

    async def no_blobs(digest: str) -> bytes:
        raise LookupError(digest)

    messages = [Message("user", (TextBlock(query),))]
    request = ModelRequest(system=_SEARCH_PROMPT, messages=messages, tools=(), load_blob=no_blobs, web_search=True)
    try:
        (reply,) = [item async for item in model.stream(request) if isinstance(item, Reply)]
    except ModelError as error:
        raise ToolError(f"The search failed: {error}") from None
    sources = "\n".join(f"- {title} {url}" for title, url in dict.fromkeys(reply.sources))
    text = text_of(reply.content) + (f"\n\nSources:\n{sources}" if sources else "\n\n(No page was cited.)")
    return ToolReply(text.strip(), spent=Spent("web_search", model.name, reply.usage, reply.cost_usd))
