"""A consumer that several holders share."""

import time

import pytest

import sillage
from sillage import Transaction


def write(shop, customer):
    shop.write(Transaction().upsert("orders", [{"id": n, "customer": customer} for n in range(40)]))


def take(holder):
    changes = holder.changes()
    keys = [change.after["id"] for change in changes]
    holder.commit(changes.position)
    return keys


def test_holders_share_the_keys_and_hand_them_over(shop):
    shop.create_consumer("c", "dbo_orders", shards=4)
    one, other = shop.acquire_consumer("c"), shop.acquire_consumer("c")
    assert take(one) + take(other) == []
    write(shop, "a")
    shares = [take(one), take(other)]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == list(range(40))

    write(shop, "b")
    one.release()
    assert sorted(take(other)) == list(range(40))
    with pytest.raises(sillage.FencedError):
        take(one)


def test_what_a_silent_holder_has_not_committed_comes_again(shop):
    shop.create_consumer("c", "dbo_orders", shards=4, holder_timeout=2)
    write(shop, "a")
    assert len(list(shop.acquire_consumer("c").changes())) == 40
    other, keys, deadline = shop.acquire_consumer("c"), [], time.monotonic() + 60
    while len(keys) < 40 and time.monotonic() < deadline:
        keys += take(other)
    assert sorted(keys) == list(range(40))
