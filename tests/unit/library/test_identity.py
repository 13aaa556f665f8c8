"""A feature's `identity` and `description`. A change to a golden key here is a change of format."""

import hashlib

import pytest

import listory
from listory.api.protocol import FeatureBody
from listory.core import keys
from listory.core.changes import make_row
from listory.core.model import Feature
from tests.support.moving import on_store

ACTIONS = Feature.parse("user.actions", "never", identity=["rating", "action"])


def key_with(details, feature=ACTIONS):
    return make_row(feature, "s", 5, details).key


@pytest.mark.parametrize(
    ("details", "text"),
    [
        (None, "{}"),
        ({"action": None, "dwell_ms": 3}, "{}"),
        ({"action": ""}, '{"action":""}'),
        ({"rating": 4, "action": "é"}, '{"action":"é","rating":4}'),
        ({"rating": 4.0}, '{"rating":4}'),
        ({"rating": -0.0}, '{"rating":0}'),
        ({"rating": 1e22}, '{"rating":10000000000000000000000}'),
        ({"rating": 4.5}, '{"rating":4.5}'),
        ({"rating": "4.0"}, '{"rating":"4.0"}'),
        ({"rating": True}, '{"rating":true}'),
        ({"action": {"b": [2.0], "a": None}}, '{"action":{"a":null,"b":[2]}}'),
    ],
)
def test_a_key_ends_in_the_hash_of_the_named_details(details, text):
    plain = key_with(details, Feature.parse("user.actions", "never"))
    assert plain == bytes(7) + b"\5" + hashlib.md5(b'"s"').digest()
    assert key_with(details) == plain + hashlib.md5(text.encode()).digest()
    assert keys.hash_of(key_with(details)) == keys.value_hash('"s"')


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"identity": 7}, "identity is a list of details' names"),
        ({"identity": [7]}, "a name in identity is text, not 7"),
        ({"identity": [""]}, "a name in identity is empty"),
        ({"identity": ["a", "a"]}, "identity names 'a' twice"),
        ({"identity": list("abcdefghi")}, "over the limit of 8 details"),
        ({"identity": ["a" * 257]}, "over the limit of 256 bytes"),
        ({"identity": ["a"], "kind": "scalar"}, "it takes no identity"),
        ({"description": 0}, "a description is text, not 0"),
        ({"description": "é" * 513}, "over the limit of 1,024 bytes"),
        ({"description": "\ud800"}, "not valid Unicode"),
    ],
)
def test_a_bad_declaration_is_refused(settings, message):
    with pytest.raises(listory.InvalidInput, match=message):
        Feature.parse("user.actions", "never", **settings)


def test_both_cross_http():
    described = Feature.parse("user.actions", "1d", identity=["b", "a"], description="Clicks.")
    assert FeatureBody.of(described).feature() == described


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_a_versions_identity_is_kept_and_never_changes(client, store_url):
    def store_format():
        return on_store(store_url, lambda store: store.format_version())

    client.create_list("user.actions", ttl="30d", description="First.")
    client.create_scalar("user.plan", description="What is paid for.")
    assert store_format() == 1
    with pytest.raises(listory.ConfigError, match=r'= \[\], which cannot change to \["a"\]'):
        client.create_list("user.actions", ttl="30d", identity=["a"])
    assert store_format() == 1

    client.create_list("user.actions@2", ttl="30d", identity=["b", "a"], description="Second.")
    assert store_format() == 3
    client.create_list("user.actions@2", ttl="30d", identity=("a", "b"))
    client.create_list("user.actions@2", ttl="20d")
    client.create_list("user.actions", ttl="30d", description="Reworded.")
    with pytest.raises(listory.ConfigError, match="create a new version"):
        client.create_list("user.actions@2", ttl="20d", identity=["a"])
    assert [(one.identity, one.description) for one in client.list_features()] == [
        ((), "Reworded."),
        (("a", "b"), "Second."),
        ((), "What is paid for."),
    ]
