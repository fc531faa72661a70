"""This process's view of the secrets: encrypted in the store, under a key that is kept outside it."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from oarlock.protocol.blanking import UNMISTAKABLE
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, SecretsKeyError
from oarlock.protocol.names import SECRET, suggestion
from oarlock.protocol.spec import McpServer
from oarlock.store import secrets
from oarlock.store.log import Store

KEY_VARIABLE = "OARLOCK_SECRET_KEY"
#: Blanking out a shorter one would mangle ordinary text.
SHORTEST = 6

Text = TypeVar("Text", str, Mapping[str, str])


class Vault:
    """This process's view of the stored secrets, as of the last `refresh`."""

    def __init__(self, store: Store, key_file: Path) -> None:
        self.store, self.key_file = store, key_file
        self.names: tuple[str, ...] = ()
        #: Why they cannot be read. Only what needs one fails.
        self.problem: str | None = None
        #: Each value in the spellings that programs print it in, and the key.
        self.forms: tuple[str, ...] = ()
        self._sealed: list[secrets.Sealed] = []
        self._values: dict[str, str] = {}

    async def refresh(self) -> None:
        # A run that is refused must not leave a new store behind.
        exists = self.store.path is None or self.store.path.exists()
        sealed = await secrets.listed(self.store) if exists else []
        if sealed == self._sealed and not self.problem:
            return
        self._sealed, self.names, self._values, self.problem = sealed, tuple(s.name for s in sealed), {}, None
        try:
            self._open()
        except SecretsKeyError as error:
            self.problem = str(error)

    def _open(self) -> None:
        if not self._sealed:
            return
        from cryptography.fernet import Fernet, InvalidToken

        if (key := self.key()) is None or {item.key_id for item in self._sealed} != {key_id(key)}:
            raise self.lost(found=key is not None)
        try:
            self._values = {item.name: Fernet(key).decrypt(item.data).decode() for item in self._sealed}
        except InvalidToken:
            raise SecretsKeyError("A stored secret is damaged. Delete the secrets, and set them again.") from None
        # A value that was replaced stays, as a run may still hold it.
        new = (form for value in self._values.values() for form in _spellings(value))
        self.forms = tuple({*self.forms, *new, key})

    def key(self) -> str | None:
        from cryptography.fernet import Fernet

        given = os.environ.get(KEY_VARIABLE, "").strip()
        try:
            Fernet(key := given or self.key_file.read_text("utf-8-sig").strip())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not 32 bytes in URL-safe base64"
            raise SecretsKeyError(
                f"Cannot use the key in {KEY_VARIABLE if given else self.key_file}: {cause}."
            ) from None
        return key

    def lost(self, *, found: bool) -> SecretsKeyError:
        source = KEY_VARIABLE if os.environ.get(KEY_VARIABLE, "").strip() else self.key_file
        return SecretsKeyError(
            f"The stored secrets were encrypted with a key that is not {f'the one in {source}' if found else 'here'}. "
            f"Put it back in {self.key_file}, or in {KEY_VARIABLE}. If it is lost for good, delete the secrets and "
            "set them again. Nothing was changed."
        )

    def get(self, name: str) -> str:
        if name not in self.names:
            advice = f" {suggestion(name, self.names)}" if self.names else ""
            raise ConfigError(f"There is no secret {name}. Store it with: oarlock secrets set {name}.{advice}")
        if self.problem:
            raise SecretsKeyError(self.problem)
        return self._values[name]

    def filled(self, value: Text) -> Text:
        if isinstance(value, str):
            return SECRET.sub(lambda found: self.get(found[1]), value)
        return {name: self.filled(text) for name, text in value.items()}

    def named_in(self, server: Any) -> dict[str, str]:
        """Those that exist. A server that lacks one fails by itself, and not the run."""
        names = SECRET.findall(encode(server).decode()) if isinstance(server, McpServer) else ()
        return {f"secret:{name}": self.get(name) for name in names if name in self.names}

    async def check_absent_from(self, value: Any, what: str) -> None:
        """For what is stored outside the log, where blanking would change what was meant."""
        await self.refresh()
        data = encode(value)
        for name, secret in self._values.items():
            if encode(secret)[1:-1] in data:
                raise ConfigError(f"{what} holds the value of the secret {name}, and would be stored unencrypted.")


def key_id(key: str) -> str:
    return hashlib.sha256(base64.urlsafe_b64decode(key)).hexdigest()[:16]


def _spellings(value: str) -> set[str]:
    escaped = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value), repr(value.encode())[1:])
    forms = {value, value.strip(), *(text[1:-1] for text in escaped), quote(value), quote(value, ""), quote_plus(value)}
    # In base64 it looks different at each of three offsets. The ends depend on what is around it.
    for offset, start in enumerate((0, 2, 3)):
        data = bytes(offset) + value.encode()
        forms.add(base64.b64encode(data).decode()[start : len(data) * 8 // 6])
    # Read and Grep number the lines.
    lines = {line.strip() for line in value.splitlines() if len(line.strip()) >= UNMISTAKABLE and "-----" not in line}
    return {form for form in forms | lines if len(form) >= SHORTEST}


class Blanks:
    """What a run tree must not log, longest first. It grows with the vault, and as children bring their keys."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._own: frozenset[str] = frozenset()
        self._sorted: tuple[object, object, tuple[str, ...]] = (None, None, ())

    def add(self, *keys: str) -> None:
        # A shorter key is a placeholder, such as "dummy".
        self._own |= {key for key in keys if len(key) >= UNMISTAKABLE and not SECRET.search(key)}

    def __iter__(self) -> Iterator[str]:
        """The store's thread calls this too."""
        own, forms, made = self._own, self._vault.forms, self._sorted
        if made[0] is not own or made[1] is not forms:
            made = self._sorted = own, forms, tuple(sorted(own.union(forms), key=len, reverse=True))
        return iter(made[2])
