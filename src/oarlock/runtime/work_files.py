"""Reading a file from a session's folder, as far as its rules allow."""

import os
from collections.abc import Iterable

from oarlock.permissions.policy import Call, Policy
from oarlock.permissions.rules import within
from oarlock.protocol.access import Access
from oarlock.protocol.blanking import blanked_bytes
from oarlock.protocol.errors import ConfigError, MissingCodeError, NotFoundError
from oarlock.runtime.admission import check_not_sealed
from oarlock.runtime.options import real_path
from oarlock.runtime.replica import Replica
from oarlock.runtime.rulebook import Rulebook
from oarlock.runtime.services import Services
from oarlock.tools.files import MB, open_regular
from oarlock.tools.threads import in_thread

MAX_READ_BYTES = 32 * MB


async def read_work_file(services: Services, root_id: str, path: str) -> bytes:
    await (replica := Replica(services.store, root_id)).refresh()
    await services.vault.refresh()
    check_not_sealed(replica.transcript)
    setup = replica.transcript.setup
    if setup is None or setup.host not in (None, services.host_id):
        raise MissingCodeError(f"The files of session {root_id} are not on this host.")
    place = os.path.join(setup.cwd, path)
    if not within(real := real_path(place), setup.cwd) or real_path(real) != real:
        raise ConfigError(f"{path!r:.200} is outside the session's working directory.")
    policy = Policy("default", (setup.cwd,), tuple(Rulebook(setup).rules), str(services.home), services.private_paths)
    if denial := policy.forbids(Call("Read", {}, Access("read", real, True, os.path.normpath(place)))):
        raise ConfigError(f"{path!r:.200} cannot be read. {denial.reason}")
    return await in_thread(_read, real, services.secrets())


def _read(path: str, secrets: Iterable[str]) -> bytes:
    try:
        with open_regular(path) as file:
            data = file.read(MAX_READ_BYTES + 1)
    except (OSError, ValueError) as error:
        raise NotFoundError(f"Cannot read {path!r:.300}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MAX_READ_BYTES:
        raise ConfigError(f"{path!r:.300} is larger than the limit of {MAX_READ_BYTES // MB} MB.")
    return blanked_bytes(data, secrets)
