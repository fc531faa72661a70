"""What a shell line runs, reads and writes.

tree-sitter-bash does not agree with bash on every line. So only known kinds of syntax are understood, and anything
else sets `doubt`, which keeps a line from running on the strength of a rule.
"""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from oarlock.permissions.wrappers import Words, unwrap

MAX_CHARS = 200_000
MAX_DEPTH = 150

_STRUCTURE = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "do_group", "case_statement", "case_item"),
    *("function_definition", "variable_assignments", "array", "herestring_redirect", "process_substitution"),
    *("concatenation", "string", "command_name", "simple_expansion", "brace_expression"),
    *("unary_expression", "binary_expression", "parenthesized_expression"),
}
_INERT = {"variable_name", "special_variable_name", "file_descriptor", "test_operator", "heredoc_start", "heredoc_end"}
_TEXT = {"word", "number", "string_content", "heredoc_content", "extglob_pattern", "regex"}
_KEYWORDS = {"{", "}", "!", "[[", "]]", "if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done"}
_KEYWORDS |= {"case", "esac", "select", "function", "coproc"}
_HIDES_CODE = re.compile(r"`|\$[(\[{]")
# Offsets, subscripts, indirection and `@P` all evaluate a variable's value, and so run what it holds.
_PLAIN_EXPANSION = re.compile(r"\$\{#?(\w+|[@*#?])(\[[@*]\])?(\}|(:?[-+?]|[#%/^,])[^'\\]*\})", re.S)
_NUMBERS_ONLY = re.compile(r"\$?\(\([\d\s+*/%()<>=!-]*\)\)")
#: Set in front of a command, these cannot change which program runs or make it load code.
_HARMLESS_VARIABLES = re.compile(r"CI|DEBUG|LANG|LC_\w+|TZ|NO_COLOR|FORCE_COLOR|NODE_ENV|RUST_(LOG|BACKTRACE)")


@dataclass(frozen=True)
class Command:
    """`words` has None for a word that is only known at run time. `inner` is what a wrapper such as `xargs` runs."""

    words: Words
    #: Assignments in front of it that could change what it does.
    environment: Words = ()
    inner: tuple["Command", ...] = ()
    #: The command adds nothing to what its inner ones do.
    transparent: bool = False
    guesses: tuple[Words, ...] = ()


@dataclass
class Line:
    commands: list[Command] = field(default_factory=list)
    #: The targets of redirections; None for one that is only known at run time.
    reads: list[str | None] = field(default_factory=list)
    writes: list[str | None] = field(default_factory=list)
    #: It has a loop or a function, so a command in it may run any number of times.
    repeats: bool = False
    doubt: str | None = None


@lru_cache(maxsize=32)
def parse(text: str) -> Line:
    reader = _Reader()
    reader.script(text, 0)
    return reader.line


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _source(node: Node) -> str:
    return (node.text or b"").decode()


def _literal(node: Node) -> str | None:
    """The word that bash makes of a node, if that does not depend on variables or files."""
    text = _source(node)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string" and all(child.type == "string_content" for child in node.named_children):
        return re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", text[1:-1])
    if node.type in ("word", "number", "variable_name", "test_operator", "extglob_pattern") and not node.named_children:
        return None if re.search(r"[*?\[$]", re.sub(r"\\.", "", text)) else re.sub(r"\\(.)", r"\1", text)
    if node.type in ("concatenation", "command_name"):
        bare = "".join(_source(child) for child in node.children if child.type == "word")
        parts = [_literal(child) for child in node.children]
        return None if None in parts or re.search(r"\{.*(,|\.\.).*\}", bare) else "".join(filter(None, parts))
    return None


class _Reader:
    def __init__(self) -> None:
        self.line = Line()

    def doubt(self, what: str) -> None:
        self.line.doubt = self.line.doubt or what

    def script(self, text: str, depth: int) -> None:
        if len(text) > MAX_CHARS:
            return self.doubt(f"it is longer than {MAX_CHARS:,} characters")
        # bash and the parser disagree on which of these are spaces, and on a word that is split over two lines.
        if re.search(r"[\x00-\x08\x0b-\x1f\x7f\ufeff\ud800-\udfff]|[^ \t]\\\n[^ \t]", text):
            self.doubt("it holds a control character, or a word that is split over two lines")
        root = Parser(_language()).parse(text.encode(errors="replace")).root_node
        if root.has_error:
            self.doubt("it cannot be parsed")
        return self.visit(root, depth)

    def visit(self, node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            return self.doubt("it is nested too deeply")
        kind = node.type
        self.line.repeats |= kind in ("do_group", "function_definition")
        if kind == "heredoc_redirect":
            return self.heredoc(node, depth)
        if kind == "command":
            self.command(node, depth)
        elif kind == "file_redirect":
            self.redirect(node)
        elif not self.understood(node):
            self.doubt(f"{_source(node)[:60]!r} could run anything")
        for child in node.named_children:
            self.visit(child, depth + 1)
        return None

    def understood(self, node: Node) -> bool:
        kind = node.type
        if kind == "compound_statement" and node.children[0].type == "((":
            return bool(_NUMBERS_ONLY.fullmatch(_source(node)))
        if kind in _STRUCTURE or kind in _INERT:
            return True
        text = _source(node)
        match kind:
            case _ if kind in _TEXT:
                plain = re.sub(r"\\[^\n]", "", text)
                active = kind.endswith("content") or not re.search(
                    r"[\n;&|<>'\"]|(?<!^)\s" if kind == "word" else r"[<>]\(", plain
                )
                return bool(active) and not _HIDES_CODE.search(plain)
            case "raw_string" | "ansi_c_string":
                return kind == "raw_string" or ("\\'" not in text and "\\\\" not in text)
            case "comment":
                return node.start_byte == 0 or _byte_before(node) in b" \t\n;"
            case "command_substitution":
                # Inside backticks, bash strips backslashes and ends at the first backtick before it parses anything.
                return not text.startswith("$((") and (text[0] == "$" or not re.search(r"[\\`#]", text[1:-1]))
            case "expansion":
                return bool(_PLAIN_EXPANSION.fullmatch(text))
            case "arithmetic_expansion":
                return bool(_NUMBERS_ONLY.fullmatch(text))
            case "test_command":
                return not re.search(r"\s-v\s" if text[1] != "[" else r"\s-(v|eq|ne|lt|le|gt|ge)\s", text) and (
                    text[1] == "[" or not re.search(r"[<>|&;\n]", text)
                )
            case "variable_assignment" | "for_statement":
                name = node.child_by_field_name("name") or node.child_by_field_name("variable")
                if name and node.parent and node.parent.type != "command" and not _own_variable(_source(name)):
                    self.line.commands.append(Command((), (f"{_source(name)}=",)))
                return not re.search(r"=\(.*\[", text, re.S) or kind == "for_statement"
            case "declaration_command" | "unset_command":
                names = [child.child_by_field_name("name") or child for child in node.named_children]
                self.line.commands.append(Command((node.children[0].type, *map(_literal, names))))
                return all(name.type == "variable_name" for name in names)
        return False

    def command(self, node: Node, depth: int) -> None:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = {part.id: _literal(part) for part in parts}
        for before, after in pairwise(node.children):
            gap = (node.text or b"")[before.end_byte - node.start_byte : after.start_byte - node.start_byte]
            glued = not gap and before in parts and after in parts
            if glued and before != parts[0] and None in (words[before.id], words[after.id]):
                words[before.id] = words[after.id] = None  # The parser splits $a/$b/$c, which is unknown anyway.
            elif glued or gap.replace(b"\\\n", b"").strip(b" \t"):
                self.doubt("the parser cannot tell where its words end")
        if parts and _source(parts[0]) in _KEYWORDS:
            self.doubt("it cannot be parsed")
        environment = []
        for child in node.children:
            if child.type == "variable_assignment" and not _HARMLESS_VARIABLES.fullmatch(_source(child.children[0])):
                value = child.child_by_field_name("value")
                literal = _literal(value) if value else ""
                environment.append(None if literal is None else f"{_source(child.children[0])}={literal}")
        self.line.commands.append(self.wrapped(tuple(words.values()), tuple(environment), depth))

    def wrapped(self, words: Words, environment: Words, depth: int) -> Command:
        if depth > MAX_DEPTH or (words and words[0] in (None, *_KEYWORDS)):
            self.doubt("which program it runs is only known at run time")
            return Command(words, environment)
        found = unwrap(words)
        if found.doubt:
            self.doubt(found.doubt)
        for script in found.scripts:
            self.script(script, depth + 10)
        inner = tuple(self.wrapped(command, found.environment, depth + 10) for command in found.commands)
        return Command(words, environment, inner, found.transparent, found.guesses)

    def redirect(self, node: Node) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = node.children_by_field_name("destination")
        if len(targets) > (not operator.endswith("-")):
            self.doubt("it has arguments after a redirection")
        if not targets or targets[0].type == "process_substitution":
            return
        target = _literal(targets[0])
        if target and target.startswith("~") != _source(targets[0]).startswith("~"):
            target = f"./{target}"
        if not (operator.endswith("&") and target and re.fullmatch(r"\d+-?|-", target)):
            (self.line.writes if ">" in operator else self.line.reads).append(target)

    def heredoc(self, node: Node, depth: int) -> None:
        parts = {child.type: child for child in node.children}
        start, body, end = (parts.get(f"heredoc_{name}") for name in ("start", "body", "end"))
        opener = re.fullmatch(r"""(['"]?)([\w-]+)\1""", _source(start)) if start else None
        if not (opener and body and end) or node.child_by_field_name("argument"):
            return self.doubt("its here-document cannot be followed")
        lines = _source(node).split("\n")[1:]
        lines = [line.lstrip("\t") for line in lines] if "<<-" in parts else lines
        if opener[2] not in lines[-1:] or opener[2] in lines[:-1] or _byte_after(end) not in b"\n":
            self.doubt("the parser cannot tell where its here-document ends")
        # The parser misses some of the substitutions in a body that is not quoted.
        if not opener[1] and re.search(r"`|\$[(\[]|\$\{(?!\w+\})|\\\n", "\n".join(lines)):
            self.doubt("its here-document holds substitutions; quote the delimiter if they are only text")
        for child in node.named_children:
            if child.type != "heredoc_body":
                self.visit(child, depth + 1)
        for child in () if opener[1] else body.named_children:
            self.visit(child, depth + 1)
        return None


def _own_variable(name: str) -> bool:
    """By custom, a name in lower case is the script's own, and no program reads it."""
    return bool(_HARMLESS_VARIABLES.fullmatch(name) or re.fullmatch(r"(?!npm_|\w*proxy$)[a-z_][a-z0-9_]*", name))


def _root_bytes(node: Node, start: int) -> bytes:
    while node.parent:
        node = node.parent
    return (node.text or b"")[max(0, start - node.start_byte) :][:1] if start >= node.start_byte else b""


def _byte_before(node: Node) -> bytes:
    return _root_bytes(node, node.start_byte - 1)


def _byte_after(node: Node) -> bytes:
    return _root_bytes(node, node.end_byte)
