"""Whether a run of digits is written as a phone number is, judged by libphonenumber's numbering plans."""

import re
from collections.abc import Iterable

import phonenumbers

from fleet.errors import Refused
from fleet.privacy.spellings import country_code

_GROUPS = re.compile(r"[0-9]+")


class Phones:
    def __init__(self, regions: Iterable[str]) -> None:
        self._trunk_zero: list[str] = []
        self._others: list[str] = []
        self.north_american = False
        for region in map(str.upper, regions):
            if region not in phonenumbers.SUPPORTED_REGIONS:
                raise Refused(
                    f"privacy.regions names {region!r}, which has no numbering plan. "
                    "Use two-letter country codes such as US, GB or FR."
                )
            if phonenumbers.country_code_for_region(region) == 1:
                self.north_american = True  # told by its shape alone, which is much quicker
            elif phonenumbers.ndd_prefix_for_region(region, True) == "0":
                self._trunk_zero.append(region)
            else:
                self._others.append(region)

    def is_international(self, digits: str) -> bool:
        """For digits that followed a + or 00: whether they have a country's code and one of its lengths."""
        if not (country := country_code(digits)):
            return False
        number = phonenumbers.PhoneNumber(int(country), int(digits[len(country) :]))
        return phonenumbers.is_possible_number(number)

    def is_national(self, written: str, digits: str) -> bool:
        """For digits in groups: whether they are a valid number of one of the regions."""
        trunk = digits[0] == "0" and len(digits) >= 9 and written.lstrip("(")[:2].isdigit()
        if trunk and any(_valid(digits, region) for region in self._trunk_zero):
            return True
        # With no leading zero to go by, the grouping must be the country's own as well.
        return any(
            (number := _valid(digits, region))
            and _GROUPS.findall(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))
            == _GROUPS.findall(written)
            for region in self._others
        )


def _valid(digits: str, region: str) -> phonenumbers.PhoneNumber | None:
    try:
        number = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return None
    return number if phonenumbers.is_valid_number(number) else None
