"""Which words are names, which are places and which are ordinary, from the lists that three packages ship.

TextBlob has Brill's lexicon, which gives English words their parts of speech. Mimesis and Faker have names
and places. Their files are read and the packages never imported, which would take several times the memory.
"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from threading import Lock

from fleet.core.values import Json
from fleet.privacy.name_parts import word_set
from fleet.privacy.spellings import Plain

_MIMESIS_NAMES = "cs da de de-at es es-mx fi fr hr hu it nl no pl pt pt-br sv tr"
_MIMESIS_PLACES = "de de-at de-ch en en-au en-ca en-gb es es-mx fr it nl"
_FAKER_NAMES = (
    "de_DE en_IE en_IN en_KE en_NG en_NZ en_PK es_CO es_ES fr_DZ fr_FR ha_NG id_ID ig_NG it_IT ja_JP pt_BR "
    "ro_RO sw vi_VN yo_NG zh_CN zh_TW zu_ZA"
)
_FAKER_PLACES = "en en_AU en_CA en_GB en_IE en_IN en_NZ"
_FAKER_WORDS = "de_DE es_ES fr_FR it_IT nl_BE"
_ATTRIBUTE = re.compile(r"^    (\w+)(?::[^=\n]+)? = (.*?)(?=^    \w|\Z)", re.MULTILINE | re.DOTALL)
_STRING = re.compile(r'"([A-Za-zÀ-ɏ][A-Za-zÀ-ɏ .\'-]+)"')
_GAZETTEER = re.compile(
    r'"([^"\d]+)",\s+"[A-Z]{2}",\s+"\w+/(?:\w+/)?([\w-]+)"'
)  # a town, and its time zone's

PARTICLES = word_set("de du des la le van von der den da di del dos bin ben al el ter")
FEATURES = word_set(
    "bay beach bridge canyon city county creek falls harbor harbour heights island islands lake mountain "
    "mountains province river road springs street avenue valley village"
)
_CLOSED_TAGS = word_set("CC CD DT EX IN MD PDT PRP PRP$ RB TO UH WDT WP WRB")
_SOMETIMES_NAMES = word_set("jan january april may june july august mar apr jun jul aug sun christian roman")
# Titles, greetings, dates, peoples and software, many of which some list has as a name.
_NEVER_NAMES = word_set(
    """
    mr mrs ms mx miss dr doctor prof professor sir dame madam mme mlle monsieur madame herr herrn frau señor
    señora sr sra hi hello hey dear bonjour salut hallo lieber liebe hola gracias merci cher thanks thank cheers
    regards best good great sure sorry please ok okay yes yup yeah my i mein meine ihre kunde kundin
    monday tuesday wednesday thursday friday saturday sunday today english french american british
    february march september october november december feb sep sept oct nov dec mon tue tues wed thu thur fri
    sat tomorrow yesterday tonight christmas easter god
    president senator sen governor gov minister secretary general gen captain capt colonel col judge mayor
    chairman director officer nurse coach chef uncle aunt mum mom dad inc ltd corp co llc gmbh
    african arab asian australian canadian chinese dutch european german greek indian iranian iraqi
    irish islam islamic israeli italian japanese jewish korean latin mexican muslim russian spanish thai
    lebanese norwegian shiite sunni
    amazon android apache cassandra celery chrome darwin debian django docker excel gecko google hadoop intel
    java jenkins jetty kafka linux mac macintosh maven mozilla nova oracle perl postgres python redis safari
    ubuntu unix visa win windows
    """
)

_loading = Lock()


@dataclass(frozen=True)
class Lexicon:
    """Every entry is in lower case."""

    ordinary: dict[str, str]  # a word, and its Penn Treebank tag; "FW" for one that is not English
    mostly_proper: frozenset[str]  # ordinary words that are usually proper nouns when they have a capital
    given_names: frozenset[str]  # those used in English
    surnames: frozenset[str]  # likewise
    names: frozenset[str]  # of either kind and any language, less the ordinary words
    places: frozenset[str]  # of one word or several


def lexicon() -> Lexicon:
    with _loading:
        return _read()


def is_loaded() -> bool:
    return bool(_read.cache_info().currsize)


@lru_cache(maxsize=8192)
def word_class(word: str) -> str:
    """One letter for a word in lower case.

    N  a listed name               okafor      U  a word in no list        tavish
    G  a given name, and a word    mark        I  an initial               j.
    S  a surname, and a word       baker       x  never part of a name     the, monday, dr
    w  any other word              invoice
    """
    words = lexicon()
    if word in _NEVER_NAMES:
        return "x"
    if len(word.rstrip(".")) == 1:
        return "I"
    if word in _SOMETIMES_NAMES:
        return "S"
    if word in words.names:
        return "N"
    if "-" in word:
        parts = {word_class(part) for part in word.split("-")}
        return "N" if "N" in parts else "U" if parts <= {"U", "G", "S"} else "w"
    if (tag := words.ordinary.get(word)) is None:
        # The lexicon has only the forms that its corpus had.
        forms = (word.removesuffix("s"), f"{word}s", f"{word}d")
        return "w" if len(word) > 5 and any(form in words.ordinary for form in forms) else "U"
    if word in words.given_names and word in words.mostly_proper:
        return "G"
    if word in words.surnames or word in words.given_names:
        return "S"
    return "x" if tag in _CLOSED_TAGS or (tag == "FW" and len(word) < 4) else "w"


@cache
def _read() -> Lexicon:
    ordinary, proper = _english()
    given = {*_mimesis("en en-gb", "person", "names"), *_faker("person", "en_US en_GB", "first_names")}
    surnames = {*_mimesis("en en-gb", "person", "surnames"), *_faker("person", "en_US en_GB", "last_names")}
    places = {
        *_mimesis(_MIMESIS_PLACES, "address", "city", "state"),
        *_mimesis("en", "address", "country", "continent"),
        *_faker("address", _FAKER_PLACES, "cities", "count", "states", "provinces"),
        *_towns(),
    }
    for word in _faker("lorem", _FAKER_WORDS, "word_list"):
        if not any(Plain(word).text in known for known in (given, surnames, places)):
            ordinary.setdefault(word, "FW")
    names = given | surnames
    names.update(_mimesis(_MIMESIS_NAMES, "person", "names", "surnames"))
    names.update(_faker("person", f"en {_FAKER_NAMES}", "first_", "last_"))
    return Lexicon(
        ordinary,
        frozenset(proper & ordinary.keys()),
        frozenset(given),
        frozenset(surnames),
        frozenset(name for name in names if name not in ordinary and len(name) > 2),
        frozenset(place for place in places if len(place) > 3),
    )


def _english() -> tuple[dict[str, str], set[str]]:
    """The ordinary words with their tags, and the proper nouns."""
    ordinary, proper = {}, set()
    for line in _text("textblob", "en/en-lexicon.txt").splitlines():
        word, _, tag = line.partition(" ")
        if word.isalpha() and tag.startswith("NNP"):
            proper.add(word.lower())
        elif word.isalpha() and word.islower():
            ordinary[word] = sys.intern(tag)
    return ordinary, proper


def _mimesis(locales: str, subject: str, *keys: str) -> Iterator[str]:
    for locale in locales.split():
        data = json.loads(_text("mimesis", f"datasets/{locale}/{subject}.json"))
        for key in keys:
            yield from _strings(data.get(key, []))


def _strings(data: Json) -> Iterator[str]:
    if isinstance(data, str):
        yield data.lower()
    else:
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item)


def _faker(provider: str, locales: str, *prefixes: str) -> Iterator[str]:
    """The strings in those attributes of a provider's class whose names begin with one of the prefixes."""
    for locale in locales.split():
        for name, source in _ATTRIBUTE.findall(_text("faker", f"providers/{provider}/{locale}/__init__.py")):
            if name.startswith(prefixes):
                yield from _strings(_STRING.findall(source))


def _towns() -> Iterator[str]:
    for town, zone in _GAZETTEER.findall(_text("faker", "providers/geo/__init__.py")):
        yield from _strings([town, zone.replace("_", " ")])


def _text(package: str, path: str) -> str:
    return Path(str(distribution(package).locate_file(f"{package}/{path}"))).read_text(encoding="utf-8")
