import pytest

from shardmill.base.credentials import find_secret, public


@pytest.mark.parametrize("password", ["plain", "it's", "two words", 'a"b<c>', "it's@home", "a/b#c"])
def test_a_password_is_found_and_hidden_whatever_it_holds(password):
    text = f"Cannot read 'https://me:{password}@host/file' now"
    assert public(text) == "Cannot read 'https://host/file' now"
    assert find_secret(text) == (1, "a password")


@pytest.mark.parametrize("address", ["http://host:80 is", "http://host: is", "'http://host:80',"])
def test_a_later_at_sign_makes_no_password(address):
    text = f"{address} down, ask me@example.org"
    assert public(text) == text and find_secret(text) is None
