"""Nested settings as `pprint` or an indented `json.dumps` prints them, read a line at a time.

Lines may be torn or missing. So a value counts only once its end is seen, and only where the brackets, the indentation
and the order of the keys agree on its place. What waits for a later line is saved, and so is masked first.
"""

import ast
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from parsers.plugin import MASK, flattened, literal, mask_text

_TEXT = r"""'(?:[^'\\]|\\[\\'nrtxuU])*+'|"(?:[^"\\]|\\[\\"nrtbfxuU])*+\""""
_WORD = r"-?(?:\d++(?:\.\d++)?(?:e[-+]?\d++)?|inf|Infinity)|nan|NaN|None|null|[Tt]rue|[Ff]alse"
_TOKEN = re.compile(rf"{_TEXT}|(?:{_WORD})(?![\w.])|[][{{}}:,]")
_LINE = re.compile(rf"(?: *+(?:{_TOKEN.pattern}))++ *")
_LONGEST_LINE, _MOST_ITEMS = 20_000, 200
_DEEPEST = 8  # as far as `flattened` goes
_MOST_OPEN = 32


@dataclass
class Branch:
    """A dict or a list that is still open."""

    column: int  # at which its entries begin
    is_list: bool = False
    is_sound: bool = True  # else its place or its content is in doubt, and only its brackets are followed
    awaits: Literal["entry", "value", "comma"] = "entry"
    keys: list[str] = field(default_factory=list)
    key_width: int = 0
    in_doubt: bool = False  # of the latest entry alone
    items: list[Any] = field(default_factory=list)
    has_secret: bool = False

    def doubt_entry(self) -> None:
        self.in_doubt = True
        self.is_sound &= not self.is_list


@dataclass
class PrintedTree:
    indent: int  # of each level of JSON; 0 for `pprint`, which aligns a dict's entries after its key, and sorts them
    branches: list[Branch]
    held: dict[str, Any] = field(default_factory=dict)  # the latest value, until its end is seen

    @classmethod
    def opened(cls, indent: int) -> "PrintedTree":
        """Just after the outermost brace."""
        return cls(indent, [Branch(indent or 1)])

    def read(self, text: str) -> dict[str, Any]:
        """The settings that this line proves."""
        if len(text) > _LONGEST_LINE or not _LINE.fullmatch(text):
            if self.branches[-1].awaits != "entry" or text.startswith(" "):
                self._doubt_entry()
            return {}
        found: dict[str, Any] = {}
        tokens = _TOKEN.findall(text)
        is_placed = self._align(len(text) - len(text.lstrip(" ")), tokens[0])
        for token in tokens:
            if self.branches:
                found |= self._take(token, is_placed=is_placed)
            is_placed |= token in ("{", "[")
        return found

    def _align(self, column: int, first: str) -> bool:
        """Go to the branch that a line's indentation shows. The rest of a torn line shows none.

        Returns whether an entry that begins the line is proven to be that branch's, as its first one always is.
        """
        closes = bool(self.indent) and first in ("}", "]")
        column += self.indent * closes
        if column < self.branches[0].column:
            if self.indent:  # JSON is written in one go, so it tears anywhere, even inside a number
                self._doubt_entry()
            return not (self.indent or self.branches[-1].keys or self.branches[-1].items)
        while self.branches[-1].column > column:
            self.branches.pop()
            self.branches[-1].awaits, self.held = "entry", {}
        branch = self.branches[-1]
        if branch.awaits == "comma" and first[0] in "'\"" and column == self._column_of_value(branch):
            self._doubt_entry()  # a wrapped string, of which a piece could be missing unnoticed
        elif branch.column < column:
            self._doubt_entry()
            self.branches.append(Branch(column, is_sound=False))
        elif branch.awaits != "entry" and not closes:  # what is missing may have closed it, and opened another
            branch.is_sound, branch.awaits, self.held = False, "entry", {}
        return True

    def _column_of_value(self, branch: Branch) -> int | None:
        return None if self.indent else branch.column + branch.key_width

    def _take(self, token: str, *, is_placed: bool) -> dict[str, Any]:
        branch = self.branches[-1]
        if token == ",":
            found, self.held, branch.awaits = self.held, {}, "entry"
            return found
        if token in ("}", "]"):
            return self._close(is_list=token == "]")
        if token in ("{", "["):
            self._open(is_list=token == "[")
        elif token != ":" and branch.awaits == "entry":
            branch.in_doubt = False
            if not is_placed:
                branch.doubt_entry()
            (self._item if branch.is_list else self._key)(branch, token)
        elif token != ":":
            self._value(branch, token)
        return {}

    def _key(self, branch: Branch, token: str) -> None:
        branch.awaits, branch.key_width = "value", len(token) + len(": ")
        if self._is_proven():
            key = mask_text(str(self._parsed(token)))
            # Otherwise the lines between two dicts at one column are missing.
            branch.is_sound = key not in branch.keys if self.indent else [key] > branch.keys[-1:]
            branch.keys.append(key)

    def _value(self, branch: Branch, token: str) -> None:
        if branch.awaits != "value":
            self._doubt_entry()
        elif self._is_proven():
            self.held = self._flat(self._parsed(token))
        branch.awaits = "comma"

    def _item(self, branch: Branch, token: str) -> None:
        branch.awaits = "comma"
        branch.is_sound &= len(branch.items) < _MOST_ITEMS
        if self._is_proven() and not branch.has_secret:
            items = [*branch.items, self._parsed(token)]
            text = json.dumps(items, ensure_ascii=False)
            branch.has_secret = mask_text(text) != text or MASK in self._flat(items).values()
            branch.items = [] if branch.has_secret else items

    def _open(self, *, is_list: bool) -> None:
        parent = self.branches[-1]
        if parent.awaits != "value":  # which takes in lists of dicts, where a missing item would shift the rest
            self._doubt_entry()
        is_sound = self._is_proven() and len(self.branches) < _DEEPEST
        parent.awaits = "comma"
        self.branches.append(Branch(parent.column + (self.indent or parent.key_width + 1), is_list, is_sound))
        if len(self.branches) > _MOST_OPEN:
            self.branches.clear()

    def _close(self, *, is_list: bool) -> dict[str, Any]:
        found, self.held = self.held, {}
        is_proven, branch = self._is_proven(), self.branches.pop()
        if branch.is_list != is_list:
            return {}
        if is_proven and self.branches and not branch.keys:
            return self._flat(MASK if branch.has_secret else branch.items if is_list else {})
        return found

    def _doubt_entry(self) -> None:
        self.branches[-1].doubt_entry()
        self.held = {}

    def _is_proven(self) -> bool:
        return self.branches[-1].is_sound and not self.branches[-1].in_doubt

    def _flat(self, value: Any) -> dict[str, Any]:
        for branch in reversed(self.branches):
            if branch.keys[-1:] == ["value"] and "name" in branch.keys:  # a variable, whose name may call it secret
                value = MASK
            value = value if branch.is_list else {branch.keys[-1]: value}
        return flattened(value)

    def _parsed(self, token: str) -> Any:
        if token[0] not in "'\"":
            return literal(token)
        try:
            text = json.loads(token) if self.indent else ast.literal_eval(token)
        except (ValueError, SyntaxError):
            text = token[1:-1]
        return text.encode(errors="replace").decode()
