"""The sentences of reasons, as data. wording.toml says what a file of them holds."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from connectionmind.errors import OptionError

DEFAULTS = Path(__file__).with_suffix(".toml")
PLACEHOLDERS = {"first", "second", "last", "shared", "relation"}


class Sentence(Template):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.needs = self.get_identifiers()
        self.nodes = [need for need in self.needs if need != "relation"]
        self.names_two_nodes = {"first", "second"} <= set(self.needs)
        # `substitute` scans the text each time, and takes ten times as long as % does.
        self.format = Template(text.replace("%", "%%")).safe_substitute(
            {need: f"%({need})s" for need in self.needs}
        )


class ShapeSentences(NamedTuple):
    one: list[Sentence]
    two: list[Sentence]
    also: list[Sentence]
    relation: str
    """The last hop's, in words."""


class Wording:
    def __init__(self, file: str | Path | None = None) -> None:
        """The defaults, with the keys of `file` in their place."""
        self.file, tables, own = file, _read(DEFAULTS), _read(Path(file)) if file else {}
        if (
            unknown := own.keys() - tables.keys()
            or own.get("words", {}).keys() - tables["words"].keys()
        ):
            raise OptionError(f"{file}: there is no table or word {min(unknown)!r}; see {DEFAULTS}")
        self._words = {name: Sentence(text) for name, text in tables["words"].items()}
        for name, text in own.get("words", {}).items():
            (self._words[name],) = self._checked(name, [text], set(self._words[name].needs))
        self._tables = {
            name: {
                _steps(key): self._checked(key, texts, PLACEHOLDERS)
                for key, texts in (tables[name] | own.get(name, {})).items()
            }
            for name in ("one", "two", "also")
        }
        # A sentence of one's own must not give way to a default one, which may be in another language.
        for name in ("two", "also"):
            for key in set(map(_steps, own.get("one", {}))) - set(map(_steps, own.get(name, {}))):
                self._tables[name].pop(key, None)

    def say(self, word: str, **names: str) -> str:
        return self._words[word].format % names

    def word(self, name: str) -> Sentence:
        return self._words[name]

    def sentences(self, steps: tuple[str, ...], general: tuple[str, ...]) -> ShapeSentences:
        """Most particular first. `general` has * for each relation of the user's own."""
        one, two, also = self._tables.values()
        wider = (steps[0], "...", steps[-1]), (steps[0], "..."), ("...", steps[-1]), ("...",)
        keys = [key for key in (steps, general, *wider) if key in one]
        of_one = [each for key in keys for each in one[key]]
        # A knowledge graph calls a relation film.film.directed_by.
        relation = self.say(
            "label", name=steps[-1].removeprefix("~").rpartition(".")[2].replace("_", " ")
        )
        return ShapeSentences(of_one, two.get(keys[0], []), also.get(keys[0], []), relation)

    def _checked(self, key: str, texts: object, allowed: set[str]) -> list[Sentence]:
        listed = [texts] if isinstance(texts, str) else texts
        if not isinstance(listed, Sequence) or not all(isinstance(text, str) for text in listed):
            raise OptionError(f"{self.file}: {key!r} must be a sentence, or a list of sentences")
        for sentence in (sentences := list(map(Sentence, listed))):
            if not sentence.is_valid() or set(sentence.needs) - allowed:
                known = ", ".join(f"${name}" for name in sorted(allowed)) or "nothing"
                raise OptionError(
                    f"{self.file}: {sentence.template!r} may name {known}; write $$ for a dollar sign"
                )
        return sentences


def _steps(key: str) -> tuple[str, ...]:
    return tuple(step.strip() for step in key.split(">"))


def _read(path: Path) -> dict[str, dict]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise OptionError(f"{path}: cannot be read as TOML in UTF-8: {error}") from error
    if loose := [key for key, table in tables.items() if not isinstance(table, Mapping)]:
        raise OptionError(f"{path}: {loose[0]!r} belongs under [one], [two], [also] or [words]")
    return tables
