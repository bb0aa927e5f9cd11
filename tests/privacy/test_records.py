"""Parsed JSON as systems really return it. In each case, «...» marks exactly what must be hidden."""

import json
import re

import pytest

from fleet.privacy.mentions import PLACEHOLDER

RECORDS = [
    {
        "Customer Name": "«QUANDEL, TAMSK»",
        "Name (Last)": "«Zorblat»",
        "lname": "«Vrabel»",
        "first_name": "«李»",
    },
    {"full_name": "«Xiadani (Xia) Quandel»", "name": "«tamsk vrabel-zorblat»", "note": "«Tamsk» rang"},
    {"Contact No": "«9876543210»", "Home Phone (day)": "«5550134»", "tel": "none, try «5550135» / «5550136»"},
    {"address1": "«Rose Cottage, Mill Lane»", "address_line_2": "«Flat 4b»", "account_number": "«31926819»"},
    {"name": {"first": "«Tamsk»", "last": "«Vrabel»"}, "page": {"first": "Intro", "number": "5550139"}},
    {"phone": {"home": "«5550134»", "id": "5550135"}, "phones": [{"type": "cell", "number": "«5550136»"}]},
    [{"label": "Last name", "value": "«Quandel»"}, {"name": "order", "value": "5550134"}],
    {"columns": ["id", "phone", "dob"], "rows": [["5550134", "«5550135»", "«03/04/1981»", "5550136"], []]},
    [["first_name", "order"], ["«Tamsk»", "5550134"], "end"],
    {
        "user": "Admin",
        "first_name": "N/A",
        "last_name": "Unknown",
        "owner": "build bot",
        "name": "list orders",
    },
    {"address": "not given", "phone": "v2.10.20240101", "full_name": "octo-org/repo", "customer_name": ""},
]


@pytest.mark.parametrize("record", RECORDS, ids=range(len(RECORDS)))
async def test_a_value_is_known_by_its_label_wherever_that_is(masker, vault, record):
    marked = json.dumps(record, ensure_ascii=False)
    given = json.loads(re.sub("[«»]", "", marked))
    masked = await masker.mask_json(given)
    assert PLACEHOLDER.sub("#", json.dumps(masked, ensure_ascii=False)) == re.sub("«.*?»", "#", marked)
    assert vault.restore_json(masked) == given
