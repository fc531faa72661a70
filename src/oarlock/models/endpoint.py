"""A model's name, resolved to where it is and how to be let in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args
from urllib.parse import unquote, urlsplit

from oarlock.models.config import ModelConfig, ModelsConfig, Tier
from oarlock.models.providers import BARE_NAMES, PROVIDERS
from oarlock.protocol.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    provider: str
    id: str
    base_url: str
    config: ModelConfig
    key_source: str
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).netloc

    @property
    def secrets(self) -> tuple[str, ...]:
        named = [value for name, value in self.headers.items() if re.search("auth|key|token|secret", name, re.I)]
        password = urlsplit(self.proxy or "").password or ""
        return tuple(filter(None, (self.key, *(value.split(" ")[-1] for value in named), unquote(password))))


def canonical_name(name: str | None, environ: Mapping[str, str], config: ModelsConfig) -> tuple[str, str]:
    """The provider and id that a model's name or tier stands for."""
    name, tiers = "default" if name is None else name.strip(), get_args(Tier)
    name = dict[str, str](config.tiers.items()).get(name, name)
    if name in tiers:
        for provider, row in PROVIDERS.items():
            if row.tiers and environ.get(row.key_variable or "", "").strip():
                return provider, row.tiers[tiers.index(name)]
        raise ConfigError(
            "No model is set up. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENROUTER_API_KEY, "
            "or name a model, such as ollama:qwen3."
        )
    if found := provider_in(name):
        return found, name.removeprefix(f"{found}:")
    raise ConfigError(
        f"Unknown provider in the model {name!r}. Write provider:id, with one of {', '.join(PROVIDERS)}; "
        f"or a tier: {', '.join(tiers)}."
    )


def provider_in(name: str) -> str | None:
    """The provider that a name says by itself, as a tier does not."""
    provider, _, id = name.partition(":")
    if provider in PROVIDERS and id:
        return provider
    return next((provider for start, provider in BARE_NAMES.items() if name.startswith(start)), None)


def find_endpoint(
    name: str | None,
    api_key: str | None,
    base_url: str | None,
    headers: Mapping[str, str],
    environ: Mapping[str, str],
    config: ModelsConfig,
) -> Endpoint:
    if name is None and "default" not in config.tiers and (api_key or base_url):
        raise ConfigError("api_key and base_url need a model too, as provider:id, to say whose they are.")
    provider, id = canonical_name(name, environ, config)
    row = PROVIDERS[provider]
    source = "base_url" if base_url else row.url_variable
    url = checked_url(base_url or environ.get(row.url_variable, "").strip() or row.base_url, source, provider)
    key = (environ.get(row.key_variable or "", "") if api_key is None else api_key).strip()
    key_source = "api_key" if api_key is not None or not row.key_variable else row.key_variable
    if not key and row.key_variable and not (url != row.base_url and (row.keyless_elsewhere or headers)):
        raise ConfigError(f"{provider}:{id} needs a key. Set {row.key_variable}, or pass api_key.")
    if not re.fullmatch(r"[!-~]*", key):
        raise ConfigError(f"{key_source} holds a space, a line break or a character that is not ASCII. Copy it again.")
    for header, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
            raise ConfigError(f"The header {header!r} holds a line break or a character that HTTP does not allow.")
    return Endpoint(
        provider=provider,
        id=id,
        base_url=url,
        config=config.models.get(f"{provider}:{id}", ModelConfig()),
        key=key,
        key_source=key_source,
        headers=headers,
        proxy=_proxy_for(url, environ),
    )


def checked_url(url: str, source: str, provider: str) -> str:
    if provider == "ollama":
        # OLLAMA_HOST is often a bare host, and names the server, not its OpenAI routes.
        url = url if "://" in url else f"http://{url}" + ("" if re.search(r":\d+/?$", url) else ":11434")
        url = url.rstrip("/").removesuffix("/v1") + "/v1"
    # The URL is logged, so it is refused, and not shown, if it could hold a secret.
    if re.search(r"[@?#]", url):
        raise ConfigError(f"{source} holds a user name, a password or a query. Pass credentials as api_key or headers.")
    if not _is_http(url):
        raise ConfigError(f"{source} is {url!r}, which is not an http:// or https:// URL.")
    return url.rstrip("/")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
    except ValueError:
        return False


def _proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    parts = urlsplit(url)
    if not (proxy := setting(parts.scheme) or setting("all")):
        return None
    import urllib.request

    if urllib.request.proxy_bypass_environment(parts.netloc, {"no": setting("no")}):  # type: ignore[attr-defined]
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not _is_http(proxy):
        raise ConfigError(f"Set {parts.scheme.upper()}_PROXY to an http:// or https:// proxy; other kinds do not work.")
    return proxy
