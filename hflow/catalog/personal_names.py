"""Find people's names: which fields hold them, whom a query names, and where they are in text.

Text is cut into words at punctuation, digits and inner capitals, with escapes undone and case and
accents dropped. So "José Núñez" is found in jose_nunez, JoseNunez2 and Jos%C3%A9%20N%C3%BA%C3%B1ez,
while "Ann" is not found in "channel".
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from hflow.catalog.syntax import syntax_of
from hflow.episode.metadata import field_name
from hflow.errors import QueryError

CHARACTER = re.compile(
    r"%[C-F][0-9A-F](?:%[89AB][0-9A-F])+|%[0-7][0-9A-F]|\\u[0-9A-F]{4}|.", re.IGNORECASE | re.DOTALL
)
WORD = re.compile(r"(?:Am*)+(?!m*a)|(?:Am*)?(?:am*)+|0+|Cm*")
"""Over the kinds of a text's characters, as `_kind` gives them."""
HASH = re.compile(
    r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-)?(?=[a-f]*\d)[0-9a-f]{12,}(?![0-9a-z])"
)
ACCENTS = re.compile("[\u0300-\u036f]")
PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae"})
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue"})
SHORTEST_NAME, SHORTEST_PART, SHORTEST_INSIDE_A_WORD = 2, 3, 8

NOBODY = frozenset("anonymous n/a nobody none null tbd unassigned unknown".split())  # noqa: SIM905
"""They say that the name is not known, which a pseudonym would hide."""
_IMPERSONAL = """
    admin administrator agent airflow and annotator arm author auto automatic bag bot camera
    capture check collector com control controller converter data datahive debian default demo
    dev episode expert false file follower for foxglove frame gripper guest hflow host human
    import jetson joint joints keyboard lab labeler leader lerobot local localhost logger main
    manual mcap message model name node nvidia operator person pilot pipeline policy record
    recorder recording remote reviewer rig rlds robot root ros rosbag runner script scripted
    server service session shift sim simulation simulator software state station step system
    task team teleop teleoperator test tester the time tool topic train true ubuntu user
    validation vendor video worker writer
    creator demonstrator employee inspector participant subject supervisor technician wearer"""
IMPERSONAL = frozenset(_IMPERSONAL.split())
"""Accounts, roles and programs. They identify nobody, so other text keeps them."""
_EVERYDAY = """
    amber angel april art august back baker ball banks bar basil bean bell berry best bill bin
    bird black block blue board bolt book bottom box brick brown bush button cam can cap card
    carry case cherry chip clay close cook cup day del den der dish door down drawer drew field
    fish fold front ginger glass gold grace grant gray green grey hall hand hang head high hill
    home hook hope house iron jack jar june key king lamb lane lay left lemon light lime line
    little lock long love low man march mark marker mat max may min mint new night olive one
    open orange page pan park pat peach peg pen penny pepper pick pin pink place plate pool pot
    press price put ray read red rice right ring rock rod rose run sage salt sand set sharp
    short side silver small snow spring stack stone strong sun table tan tin top turn two van
    violet von wall wash water west white will win wood yellow young"""
EVERYDAY = frozenset(_EVERYDAY.split())
"""Names that tasks use as plain words, as in "mark the green box"."""
_ROLE = (
    "annotator|author|collector|creator|demonstrator|email|employee|inspector|labell?er|owner|"
    "participant|person|pilot|reviewer|supervisor|technician|(?:tele)?operator|user|wearer|worker"
)
_NAME = "(?:(?:first|last|full|given|family|user|sur|nick)_?name)"
PERSONAL = re.compile(
    r"(?!(?:has|is|n|num)_)"
    rf"(?:.*_)?(?:(?:{_ROLE})s?(?:_?(?:name|id|login|initials)s?)?|{_NAME}|subject_(?:name|id)"
    r"|(?<!group)(?:[a-z]+ed|made|done|run|shot|taken|written)(?<!sorted)(?<!caused)_by)(?:_\d+)?"
)
OFF_CAMERA = re.compile(
    r"(?:.*_)?(?:(?:annotator|author|creator|inspector|labell?er|owner|reviewer|supervisor|"
    r"(?:un)?(?:check|review|approv|verifi|validat|audit|annotat|labell?|rat|grad|upload|export|"
    r"import|convert|edit|modifi|updat|creat|own|supervis|inspect|process)(?=ed_by)|written).*)"
)
"""People who handle a recording, and are not in it."""
MACHINE = re.compile(r"(?:.*_)?host(?:_?name)?")
TESTS = re.compile(r"!?~~.*|.*(contains|_with|prefix|suffix|like_escape|_match(es)?|_has(_any)?)")
"""DuckDB's functions that compare text."""
SqlNode = dict[Any, Any]


class Word(NamedTuple):
    start: int
    end: int
    letters: str


def folded(name: str) -> str:
    """What all spellings of a name have in common."""
    return "".join(word.letters for word in words_of(name))


def words_of(text: str) -> list[Word]:
    found = list(CHARACTER.finditer(HASH.sub(lambda match: "#" * len(match[0]), text)))
    characters = [_unescaped(match[0]) for match in found]
    spans = (word.span() for word in WORD.finditer("".join(map(_kind, characters))))
    return [
        Word(found[a].start(), found[b - 1].end(), "".join(map(_fold, characters[a:b])))
        for a, b in spans
    ]


class Finder:
    def __init__(self, people: Iterable[str], others: Iterable[str], spared: Collection[str]):
        """`people` are also found by a given name or a surname alone, and `others` only whole."""
        people = sorted(people)
        self._names: dict[str, str] = {}
        """By folded spelling."""
        self._spaced: set[str] = set()
        """The spellings that may run over several words."""
        for name in (*people, *sorted(others)):
            self._add(name, [word.letters for word in words_of(name)])
        for name in people:
            for spelling in (name, unicodedata.normalize("NFC", name).translate(UMLAUTS)):
                self._add_variants(name, spelling.partition("@")[0])
        self._long = {spelling for spelling in self._spaced if spelling.isalpha()}
        for word in (*spared, *IMPERSONAL, *NOBODY):
            self._names.pop(word, None)
            self._long.discard(word)
        self._longest = max(map(len, self._names), default=0)

    @property
    def spellings(self) -> set[str]:
        """All that it looks for, folded."""
        return set(self._names)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start and end of each mention, and the name that it spells."""
        for offset, piece in _between_escapes(text) if self._names else ():
            words, at = words_of(piece), 0
            while at < len(words):
                count, name = self._match(piece, words, at)
                if name:
                    yield offset + words[at].start, offset + words[at + count - 1].end, name
                at += count

    def _add(self, name: str, words: list[str]) -> None:
        spelling = "".join(words)
        if len(spelling) >= SHORTEST_NAME and not spelling.isdigit():
            self._names.setdefault(spelling, name)
            if len(words) > 1:
                self._spaced.add(spelling)

    def _add_variants(self, name: str, spelling: str) -> None:
        words = [word.letters for word in words_of(spelling)]
        self._add(name, words)
        if len(words) > 1 and all(word.isalpha() and word not in IMPERSONAL for word in words):
            self._add(name, [words[-1], *words[:-1]])
            if len(words[-1]) > SHORTEST_PART and words[-1] not in EVERYDAY:
                self._add(name, [words[0][0] + words[-1]])
        for part in (*words, *map(folded, spelling.split())):
            if len(part) >= SHORTEST_PART and part.isalpha():
                self._add(part, [part])

    def _match(self, text: str, words: list[Word], at: int) -> tuple[int, str | None]:
        """The longest name that starts with this word, and how many words it takes."""
        best, spelling, is_spaced = (1, self._inside(words[at].letters)), "", False
        for last in range(at, len(words)):
            spelling += words[last].letters
            if len(spelling) > self._longest:
                break
            is_spaced |= last > at and words[last - 1].end < words[last].start
            if spelling not in self._names or (is_spaced and spelling not in self._spaced):
                continue
            if spelling not in EVERYDAY or _looks_like_a_name(text, words[at]):
                best = last - at + 1, self._names[spelling]
        return best

    def _inside(self, word: str) -> str | None:
        """A full name is too long to turn up inside another word by chance."""
        for length in range(min(len(word) - 1, self._longest), SHORTEST_INSIDE_A_WORD - 1, -1):
            for start in range(len(word) - length + 1):
                if word[start : start + length] in self._long:
                    return self._names[word[start : start + length]]
        return None


def _looks_like_a_name(text: str, word: Word) -> bool:
    """It has a capital, or is all of the text, of a folder's name or of a quotation."""
    around = text[max(word.start - 1, 0) : word.start] + text[word.end : word.end + 1]
    return text[word.start].isupper() or set(around) <= set("/\\'\"%=")


def _between_escapes(text: str) -> Iterator[tuple[int, str]]:
    r"""JSON's \n is a break between words. In a Windows path, the n starts a word."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return iter([(0, text)])
    return ((m.start(1), m[1]) for m in re.finditer(r"((?:[^\\]|\\[^nrt])+)|\\.", text) if m[1])


@cache
def _unescaped(character: str) -> str:
    if len(character) == 1:
        return character
    return unquote(character)[0] if character[0] == "%" else chr(int(character[2:], 16))


@cache
def _kind(character: str) -> str:
    """A capital, another letter, an accent, a digit, a character that is a word, or a break."""
    category = unicodedata.category(character)
    if category == "Lo" and unicodedata.east_asian_width(character) == "W":
        return "C"
    return "A" if category == "Lu" else {"L": "a", "M": "m", "N": "0"}.get(category[0], " ")


@cache
def _fold(character: str) -> str:
    plain = ACCENTS.sub("", unicodedata.normalize("NFKD", character.casefold()))
    return plain.casefold().translate(PLAIN_LETTERS)


def is_personal(field: str, further: Collection[str] = ()) -> bool:
    name = field_name(field)
    return name in further or bool(PERSONAL.fullmatch(name))


def is_recorded_person(field: str) -> bool:
    """Whether a field names someone who took part in the recording, such as its operator."""
    return is_personal(field) and not OFF_CAMERA.fullmatch(field_name(field))


def is_machine(field: str) -> bool:
    return bool(MACHINE.fullmatch(field_name(field)))


def people_named_in(sql: str, further: Collection[str]) -> set[str]:
    """The texts that a query, or one expression, compares a person's field with."""
    people: set[str] = set()
    for node in _syntax(sql) or _syntax(f"SELECT {sql}\n"):
        is_test = node.get("class") == "FUNCTION" and TESTS.fullmatch(node["function_name"])
        if is_test or str(node.get("comparison_type", node.get("type"))).startswith("COMPARE_"):
            sides = _operands(node)
            others = [side for side in sides if not _reads_a_person(side, further)]
            if len(others) < len(sides):
                people.update(text for side in others for text in _texts(side))
    return people


@lru_cache(maxsize=256)  # an export asks about each gate several times
def _syntax(sql: str) -> list[SqlNode]:
    try:
        return syntax_of(sql)
    except QueryError:
        return []


def _operands(node: SqlNode) -> list[SqlNode]:
    """The expressions directly below a node, a subquery's conditions aside."""
    found: list[SqlNode] = []
    for value in (value for key, value in node.items() if key != "where_clause"):
        child = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(child, dict):
            found += [child] if "class" in child else _operands(child)
    return found


def _reads_a_person(node: SqlNode, further: Collection[str]) -> bool:
    """As do operator, lower(e.operator) and metadata['operator']."""
    if node["class"] == "COLUMN_REF":
        return is_personal(node["column_names"][-1], further)
    operands = _operands(node)
    if node.get("type") == "ARRAY_EXTRACT":
        return any(is_personal(key, further) for key in _texts(operands[-1]))
    return node["class"] != "CASE" and any(_reads_a_person(each, further) for each in operands)


def _texts(node: SqlNode) -> Iterator[str]:
    if node["class"] == "CONSTANT":
        literal = node.get("literal", {})
        if literal.get("kind") == "STRING":
            yield literal["text"]
    elif not (node["class"] == "FUNCTION" and node["function_name"].startswith("read_")):
        for operand in _operands(node):
            yield from _texts(operand)
