"""What a user's config.toml can say about models, web search and ACP agents."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Tier = Literal["fast", "default", "reasoning"]
Thinking = Literal["adaptive", "budget", "none"]
Rate = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=1)]


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    max_tokens: Count | None = None
    context_window: Count | None = None
    thinking: Thinking | None = None
    prices: Prices | None = None
    #: Whether its provider can search the web for it.
    web_search: bool | None = None


class SearchConfig(Struct, frozen=True, forbid_unknown_fields=True):
    searxng_url: Annotated[str, Meta(pattern="^https?://")] | None = None
    brave_url: Annotated[str, Meta(pattern="^https?://")] | None = None


class AcpCommand(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[str, Meta(min_length=1)]
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}


class ModelsConfig(Struct, frozen=True, forbid_unknown_fields=True):
    tiers: dict[Tier, str] = {}
    #: By `provider:id`.
    models: dict[str, ModelConfig] = {}
    search: SearchConfig = SearchConfig()
    #: By the name that `runner` takes.
    acp: dict[str, AcpCommand] = {}
    #: Seconds of silence before an attempt is given up. A local server can take minutes over a long prompt.
    idle_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 300.0
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 4
