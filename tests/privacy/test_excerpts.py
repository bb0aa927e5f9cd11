import pytest

from fleet.core.excerpts import excerpt, last_words

VALUES = [
    "ada.king@example.org",
    "4539 1488 0343 6467",
    "+1 (415) 555-0134",
    "GB82 WEST 1234 5698 7654 32",
    "2001:db8::8a2e:370:7334",
    "sk-proj-" + "a1B2" * 30,
]


@pytest.mark.parametrize("value", VALUES)
def test_a_cut_keeps_a_value_whole_or_leaves_it_out(value):
    text = f'before, "{value}", after'
    for cut in range(len(text) + 1):
        for piece in (excerpt(text, cut), last_words(text, cut)):
            assert value in piece or not set(piece) - set('before, "after'), (cut, piece)


def test_a_cut_leaves_whole_words():
    assert excerpt("short", 10) == last_words("short", 10) == "short"
    assert excerpt("one two three", 7) == "one two"
    assert excerpt("one two three", 9, 2) == " two "
    assert excerpt("x" * 5000, 2000) == "x" * 2000
