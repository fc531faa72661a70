"""`Runtime.secrets`: storing and deleting secrets."""

import builtins

from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ConfigError, NotFoundError, SecretsKeyError
from oarlock.protocol.names import check_secret_name, suggestion
from oarlock.protocol.records import SecretInfo
from oarlock.runtime.vault import KEY_VARIABLE, SHORTEST, Vault, key_id
from oarlock.store import location, secrets

MAX_CHARS = 100_000


class Secrets:
    """The stored secrets. Nothing here gives a value back."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    async def set(self, name: str, value: str) -> SecretInfo:
        """Store a secret, or replace it. Runs that are going on get the new value with their next call."""
        from cryptography.fernet import Fernet

        vault = self._vault
        check_secret_name(name)
        if not isinstance(value, str) or not SHORTEST <= len(value.strip()) <= MAX_CHARS:
            raise ConfigError(
                f"A secret is text of {SHORTEST} to {MAX_CHARS:,} characters, so that it can be redacted."
            )
        if "\0" in value or well_formed(value) != value:
            raise ConfigError("A secret must be text with no NUL in it. Encode it in base64.")
        await vault.refresh()
        if vault.problem:
            raise SecretsKeyError(vault.problem)
        key = vault.key() or self._new_key()
        if (now := await secrets.put(vault.store, name, key_id(key), Fernet(key).encrypt(value.encode()))) is None:
            raise vault.lost(found=True)
        await vault.refresh()
        return SecretInfo(name, now)

    def _new_key(self) -> str:
        from cryptography.fernet import Fernet

        path = self._vault.key_file
        try:
            location.write_private(path, Fernet.generate_key() + b"\n")
        except OSError as error:
            raise SecretsKeyError(f"Cannot write {path}: {error.strerror}. Set {KEY_VARIABLE} instead.") from None
        if (key := self._vault.key()) is None:
            raise SecretsKeyError(f"{path} is a link to a file that is not there.")
        return key

    async def list(self) -> builtins.list[SecretInfo]:
        return [SecretInfo(item.name, item.updated_at) for item in await secrets.listed(self._vault.store)]

    async def delete(self, name: str) -> None:
        """This needs no key."""
        if name not in (names := [item.name for item in await self.list()]):
            raise NotFoundError(f"There is no secret {name!r:.100}. {suggestion(str(name), names)}")
        await secrets.delete(self._vault.store, name)
        await self._vault.refresh()
