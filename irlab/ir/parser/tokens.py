"""Text as rows of tokens, and a cursor that reads them. A row is one statement's own text."""

from __future__ import annotations

import re
from typing import NamedTuple

from irlab.errors import ParseError
from irlab.ir.names import KEYWORDS, PLAIN_NAME, unquoted

MAX_CHARACTERS = 8_000_000
MAX_LINES = 100_000
MAX_BRACKETS = 200
MAX_TOKENS_IN_A_ROW = 100_000
_LONGEST_NUMBER = 40
_LONGEST_SHOWN = 400

#: Pasting from a page or a Windows file brings these along, and they cannot be seen.
_INVISIBLE = "\ufeff\u200b"
_TOKEN = re.compile(
    rf"""[\s{_INVISIBLE}]*(?:
      (?P<name>{PLAIN_NAME.pattern}|`(?:[^`\\]|\\.)++`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<sign>->|:=|//|<<|>>|[-+*/<>=!]=|[-+*/%&|^~<>=()\[\],:.])
    | (?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    | (?P<end>\#.*|$)
    | (?P<stray>.))""",
    re.VERBOSE,
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLOSING = {"(": ")", "[": "]"}


class Token(NamedTuple):
    """`kind` is "name", "number", "string" or "end". A sign or a keyword is its own kind."""

    kind: str
    text: str
    line: int

    def __str__(self) -> str:
        return "the end of the line" if self.kind == "end" else f"`{self.text[:40].strip('`')}`"


class Cursor:
    """A place in the text: a row, and a token in it. A row runs on while a bracket is open."""

    def __init__(self, text: str) -> None:
        self._lines = re.split(r"\r\n?|\n", text[: MAX_CHARACTERS + 1], maxsplit=MAX_LINES)
        if len(text) > MAX_CHARACTERS or self._lines[MAX_LINES:] not in ([], [""]):
            problem = (
                f"The text passes the limit of {MAX_LINES} lines or {MAX_CHARACTERS} characters."
            )
            raise self.error(problem, line=len(self._lines))
        self._unread = enumerate(self._lines, 1)
        #: The row's indentation, which is -1 once the text has ended.
        self.indent = -1
        self.tokens = [Token("end", "", 1)]
        self.position = 0
        self.next_row()

    def error(self, problem: str, hint: str = "", line: int = 0) -> ParseError:
        """The error for `line`, or else for the line being read."""
        line = line or self.tokens[max(self.position - 1, 0)].line
        shown = self._lines[line - 1].strip()
        shown = shown[:_LONGEST_SHOWN] + " ..." * (len(shown) > _LONGEST_SHOWN)
        end = "\n" * bool(hint)
        return ParseError(f"Line {line}: {problem}\n    {shown}{end}", hint, line)

    def next_row(self) -> None:
        tokens: list[Token] = []
        brackets: list[Token] = []
        for number, line in self._unread:
            if not tokens:
                self.indent = _indentation(line)
            # A listing escapes a no-break space, so even in quotes a bare one came from pasting.
            self._scan(line.replace("\xa0", " "), number, tokens, brackets)
            if tokens and not brackets:
                self.tokens, self.position = [*tokens, Token("end", "", number)], 0
                return
        if brackets:
            raise self.error(f"A {brackets[-1]} is never closed.", line=brackets[-1].line)
        self.indent, self.tokens, self.position = -1, self.tokens[-1:], 0

    def _scan(self, line: str, number: int, tokens: list[Token], brackets: list[Token]) -> None:
        for match in _TOKEN.finditer(line):
            kind = match.lastgroup or ""
            text = match[kind]
            if kind == "end":
                break
            token = Token(text if kind == "sign" or text in KEYWORDS else kind, text, number)
            tokens.append(token)
            if len(tokens) > MAX_TOKENS_IN_A_ROW:
                problem = f"A statement passes the limit of {MAX_TOKENS_IN_A_ROW} tokens."
                raise self.error(problem, line=tokens[0].line)
            if text[0] in "`'\"" and _SURROGATE.search(unquoted(text)):
                raise self.error("Something in quotes is not valid Unicode.", line=number)
            if kind == "stray":
                is_quote = text in "`'\""
                problem = (
                    "A quote is empty, or is never closed."
                    if is_quote
                    else f"{text!r} has no meaning."
                )
                raise self.error(problem, line=number)
            if kind == "number" and len(text) > _LONGEST_NUMBER:
                raise self.error(
                    f"A number passes the limit of {_LONGEST_NUMBER} digits.", line=number
                )
            if text in _CLOSING:
                brackets.append(token)
                if len(brackets) > MAX_BRACKETS:
                    raise self.error(
                        f"Brackets nest past the limit of {MAX_BRACKETS}.", line=number
                    )
            elif text in (")", "]"):
                if not brackets:
                    raise self.error(f"A {token} closes nothing.", line=number)
                if _CLOSING[(opened := brackets.pop()).text] != text:
                    raise self.error(f"A {opened} is closed by a {token}.", line=opened.line)

    @property
    def token(self) -> Token:
        """The next token."""
        return self.tokens[self.position]

    def sees(self, *kinds: str) -> bool:
        """Whether the next tokens are of these kinds."""
        ahead = self.tokens[self.position : self.position + len(kinds)]
        return tuple([token.kind for token in ahead]) == kinds

    def sees_word(self, word: str, then: str) -> bool:
        """Whether next come a word that is no keyword, and a token of the kind `then`."""
        return self.token.text == word and self.sees("name", then)

    def take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, text: str) -> bool:
        """Take the next token if it is this sign or word."""
        found = self.token.text == text
        self.position += found
        return found

    def expect(self, kind: str, what: str = "") -> Token:
        if self.token.kind != kind:
            raise self.unexpected(what or f"`{kind}`")
        return self.take()

    def unexpected(self, wanted: str) -> ParseError:
        return self.error(f"Expected {wanted}, but found {self.token}.", line=self.token.line)

    def end_row(self) -> None:
        if self.token.kind != "end":
            raise self.unexpected("the end of the line")
        self.next_row()

    def name(self) -> str:
        return unquoted(self.expect("name", "a name").text)

    def dotted(self, last: tuple[str, ...]) -> tuple[str, str] | None:
        """Take `name.word`, if that is next and the word is one of `last`."""
        text = self.token.text
        if self.sees("name", ".", "name") and self.tokens[self.position + 2].text in last:
            self.position += 3
            return unquoted(text), self.tokens[self.position - 1].text
        name, _, word = text.rpartition(".")
        if self.token.kind == "name" and name and word in last:
            self.position += 1
            return name, word
        return None

    def string(self) -> str:
        return unquoted(self.expect("string", "text in quotes").text)

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        if not (self.token.kind == "number" and self.token.text.isdigit()):
            raise self.unexpected("a whole number")
        return sign * int(self.take().text)

    def flag(self) -> bool:
        if self.token.kind not in ("True", "False"):
            raise self.unexpected("True or False")
        return self.take().kind == "True"

    def option(self, word: str) -> bool:
        """Take `, word=`, if that is next."""
        found = self.sees(",", "name", "=") and self.tokens[self.position + 1].text == word
        self.position += 3 * found
        return found


def _indentation(line: str) -> int:
    visible = line.translate(dict.fromkeys(map(ord, _INVISIBLE)))
    return len(visible[: len(visible) - len(visible.lstrip())].expandtabs(4))
