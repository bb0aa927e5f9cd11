"""Runs of one tree share a vault within a worker."""

from fleet.privacy.vault import Vault


def test_each_run_stores_the_entries_that_it_uses_until_they_are_known_to_be_stored():
    tree = Vault(b"key")
    first, second, third = tree.sibling(), tree.sibling(), tree.sibling()
    entry = {first.placeholder("EMAIL", "ada@example.com"): "ada@example.com"}
    assert second.take_new() == {}

    second.placeholder("EMAIL", "ada@example.com")
    assert first.take_new() == second.take_new() == entry
    first.placeholder("EMAIL", "ada@example.com")
    assert first.take_new() == {}

    tree.load(entry)
    assert third.restore(third.placeholder("EMAIL", "ada@example.com")) == "ada@example.com"
    assert third.take_new() == {}
