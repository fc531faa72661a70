"""The errors that Oarlock raises. Each has a stable `code`, which is also what a failed result records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from oarlock.protocol.events import Result
from oarlock.protocol.extras import install_command


class OarlockError(Exception):
    """`result` is the run's result, when the error ended a run."""

    code: ClassVar[str] = "error"
    result: Result | None = None


class ConfigError(OarlockError):
    """An option, a file or the environment is wrong. No run was started."""

    code = "config"


class MissingCodeError(ConfigError):
    """The session was set up with code or secrets that this process was not given, or on another machine."""

    code = "missing_code"


class SpecError(ConfigError):
    """An agent or a schedule cannot be saved. `field` is where the fault is, such as `graph.nodes[1].agent`."""

    code = "spec"

    def __init__(self, problem: str, field: str = "", source: str = "") -> None:
        super().__init__(": ".join(filter(None, (source, field, problem))))
        self.problem, self.field = problem, field


class SecretsKeyError(ConfigError):
    """The key that the stored secrets were encrypted with is not to be had."""

    code = "secrets_key"


class ConflictError(OarlockError):
    """Something exists already, is in use, or has changed since it was read. Nothing was written."""

    code = "conflict"


class NotFoundError(OarlockError):
    """Nothing has that id or name."""

    code = "not_found"


class SessionBusyError(OarlockError):
    """The session has a run already, or another process has it."""

    code = "session_busy"


class RequestClosedError(OarlockError):
    """The request was answered already, or its run has ended."""

    code = "request_closed"


class StoreError(OarlockError):
    """The log cannot be written or read. What was committed stays."""

    code = "store"


class UnavailableError(OarlockError):
    """The runtime has stopped, or its server cannot be reached. A run that had begun is not lost."""

    code = "unavailable"


class AccessError(OarlockError):
    """A server refused the token, the host or the origin."""

    code = "access"


class StuckError(OarlockError):
    """The model kept repeating itself, pausing or running into its output limit."""

    code = "stuck"


class HookError(OarlockError):
    """A hook that guards the end of a run failed, or a hook refused what was said to a running one."""

    code = "hook"


class OutputError(OarlockError):
    """The model's answer did not fit `output_type`, even after it was asked to mend it."""

    code = "output"


class RunnerError(OarlockError):
    """A runner reported a failure, fell silent, or broke its contract."""

    code = "runner"


class GraphError(OarlockError):
    """A node of a graph failed, or a template or condition could not be worked out."""

    code = "graph"


class GateError(GraphError):
    """A gate did not pass the work."""

    code = "gate"


class AbandonedError(OarlockError):
    """The run's process stopped, and the run cannot be taken up again. Its session can."""

    code = "abandoned"


class ToolError(OarlockError):
    """Raise this in a tool to give the model exactly this message as an error result."""

    code = "tool"


class ModelError(OarlockError):
    """A model call failed. The loop tries a `retryable` one again, after `retry_after` seconds if that is set."""

    code = "model"

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class AuthError(ModelError):
    """The provider refused the key, or an installed agent is not logged in."""

    code = "auth"


class ContextFullError(ModelError):
    """The conversation does not fit the model, and compacting it did not help."""

    code = "context_full"


class ThinkingRefusedError(ModelError):
    """The provider will not take back an earlier thinking block."""

    code = "thinking_refused"


class SchemaRefusedError(ModelError):
    """The provider will not enforce this output schema."""

    code = "schema_refused"


class ModelMissingError(ModelError):
    """The provider has no such model."""

    code = "model_missing"


class FilesRefusedError(ModelError):
    """The provider will not take an image or a PDF in the conversation."""

    code = "files_refused"


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"{what} needs {error.name}. Add it with: {install_command(extra)}") from None


def _family(kind: type[OarlockError]) -> list[type[OarlockError]]:
    return [kind, *(member for child in kind.__subclasses__() for member in _family(child))]


_BY_CODE = {kind.code: kind for kind in _family(OarlockError)}


def error_for(code: str, message: str) -> OarlockError:
    return _BY_CODE.get(code, OarlockError)(message)


def checked(result: Result) -> Result:
    """Return the result, or raise the typed error that it records."""
    if result.error is None:
        return result
    error = error_for(result.error.code, result.error.message)
    error.result = result
    raise error
