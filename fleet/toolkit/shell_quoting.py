"""Reading a shell script just well enough to know how it quotes each hole that a value will fill.

The script comes back changed only where a variable could not otherwise be expanded at a hole: a quoted
heredoc becomes an unquoted one with its text escaped, and a `$` or `\\` just before a hole is defused.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from fleet.errors import Refused

HOLE = "\0"

_BREAKS = " \t\n;&|()<>"
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>'"\\`])+)""")
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
_CASE = re.compile(r"case\s++.{0,500}?\S\s++in\s|esac\b")


class ShellPlace(Enum):
    WORD = auto()  # unquoted and on its own
    PART_OF_WORD = auto()
    SINGLE_QUOTED = auto()
    EXPANDED = auto()  # in double quotes or a heredoc, where an expansion is not split
    ARITHMETIC = auto()
    COMMENT = auto()


@dataclass(frozen=True, slots=True)
class _Heredoc:
    delimiter: str
    quoted: bool
    strips_tabs: bool
    operator_index: int  # in the output


@lru_cache(maxsize=1024)
def find_places(script: str) -> tuple[str, tuple[ShellPlace, ...]]:
    """The script made ready for variables at its holes, and the place of each hole in order."""
    lexer = _ShellLexer(script)
    try:
        lexer.commands(until="")
    except RecursionError:
        raise Refused("The command's substitutions are nested too deeply. Flatten them.") from None
    return "".join(lexer.output), tuple(lexer.places)


class _ShellLexer:
    """Each method copies one construct to the output, from after its opening to after its closing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.output: list[str] = []
        self.places: list[ShellPlace] = []

    def commands(self, until: str) -> None:
        heredocs: list[_Heredoc] = []
        parentheses = cases = 0
        starts_word = True
        while character := self._peek():
            if character == until and (until == "`" or not (parentheses or cases)):
                break
            if character == "#" and starts_word:
                self._literal(ShellPlace.COMMENT, until="\n`" if until == "`" else "\n")
            elif self._sees("<<<"):
                self._copy(3)
            elif operator := _HEREDOC.match(self.text, self.at):
                heredocs.append(self._heredoc_operator(operator))
            elif character == "\n":
                self._copy()
                for heredoc in heredocs:
                    self._heredoc_body(heredoc)
                heredocs.clear()
            elif self._sees("\\\n"):
                self._copy(2)
                continue
            elif character == HOLE:
                alone = starts_word and (self._peek(1) in _BREAKS + until or self._sees(HOLE + "\\\n"))
                self._hole(ShellPlace.WORD if alone else ShellPlace.PART_OF_WORD)
            else:
                if starts_word and (keyword := _CASE.match(self.text, self.at)):
                    cases = max(0, cases + (-1 if keyword[0] == "esac" else 1))  # its patterns end in ")"
                parentheses = max(0, parentheses + (character == "(") - (character == ")"))
                self._unquoted()
            starts_word = character in _BREAKS
        self._close(until)

    def _unquoted(self, quotes: str = "'\"") -> None:
        character = self._peek()
        if self._sees("\\" + HOLE):
            self.at += 1
            self._hole(ShellPlace.PART_OF_WORD)
        elif character not in quotes:
            self._expanding(ShellPlace.PART_OF_WORD)
        elif character == "'":
            self._copy()
            self._literal(ShellPlace.SINGLE_QUOTED, until="'")
            self._close("'")
        else:
            self._copy()
            while self._peek() not in ('"', ""):
                self._expanding(ShellPlace.EXPANDED)
            self._close('"')

    def _expanding(self, place: ShellPlace) -> None:
        """One character, or one whole expansion, of text in which `$`, a backtick and `\\` are special."""
        if self._sees(HOLE):
            self._hole(place)
        elif self._sees("\\" + HOLE, "$" + HOLE):
            self.output.append("\\")
            self._copy()
        elif self._sees("\\", "$$"):
            self._copy(2)
        elif self._sees("$(("):
            self._copy(3)
            self._arithmetic()
        elif self._sees("$("):
            self._copy(2)
            self.commands(until=")")
        elif self._sees("`"):
            self._copy()
            self.commands(until="`")
        elif self._sees("${"):
            self._copy(2)
            self._parameter(place)
        else:
            self._copy()

    def _parameter(self, place: ShellPlace) -> None:
        while self._peek() not in ("}", ""):
            if place is ShellPlace.ARITHMETIC:  # a default, as in $((${n:-1})), is evaluated too
                self._expanding(place)
            else:
                self._unquoted(quotes='"' if place is ShellPlace.EXPANDED else "'\"")
        self._close("}")

    def _arithmetic(self) -> None:
        depth = 2
        while depth and (character := self._peek()):
            depth += (character == "(") - (character == ")")
            self._expanding(ShellPlace.ARITHMETIC)

    def _heredoc_operator(self, operator: re.Match[str]) -> _Heredoc:
        if HOLE in operator[2]:
            raise Refused("A placeholder cannot be a heredoc's delimiter. Use a fixed word, such as EOF.")
        delimiter = _QUOTING.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", operator[2])
        self._copy(len(operator[0]))
        return _Heredoc(delimiter, delimiter != operator[2], bool(operator[1]), len(self.output) - 1)

    def _heredoc_body(self, heredoc: _Heredoc) -> None:
        indent = r"\t*" if heredoc.strips_tabs else ""
        closing = re.compile(rf"^{indent}{re.escape(heredoc.delimiter)}$", re.MULTILINE)
        found = closing.search(self.text, self.at)
        end, after = found.span() if found else (len(self.text), len(self.text))
        body = self.text[self.at : end]
        if HOLE not in body:
            self._copy(after - self.at)
        elif heredoc.quoted:
            delimiter = max(re.findall("FLEET_END_*", body), default="FLEET_END") + "_"  # not in the body
            self.output[heredoc.operator_index] = f"<<{'-' * heredoc.strips_tabs}{delimiter}"
            self.output.append(re.sub(r"[\\$`]", r"\\\g<0>", body) + (delimiter if found else ""))
            self.places += [ShellPlace.EXPANDED] * body.count(HOLE)
            self.at = after
        else:
            while self.at < end:
                self._expanding(ShellPlace.EXPANDED)
            self._copy(max(0, after - self.at))

    def _literal(self, place: ShellPlace, until: str) -> None:
        while self._peek() not in until:  # the end of the text, being empty, is in every string
            if self._sees(HOLE):
                self._hole(place)
            else:
                self._copy()

    def _close(self, closing: str) -> None:
        if not self._sees(closing):
            raise Refused(f"The command lacks a closing {closing}. Add it.")
        self._copy(len(closing))

    def _hole(self, place: ShellPlace) -> None:
        self.places.append(place)
        self._copy()

    def _peek(self, ahead: int = 0) -> str:
        return self.text[self.at + ahead : self.at + ahead + 1]

    def _sees(self, *openings: str) -> bool:
        return self.text.startswith(openings, self.at)

    def _copy(self, length: int = 1) -> None:
        self.output.append(self.text[self.at : self.at + length])
        self.at = min(self.at + length, len(self.text))
