"""The manual's outbox, on PostgreSQL."""

import json
from contextlib import closing

import pytest

from harness import databases, eventually
from harness.doors import example

INSERT = "INSERT INTO outbox (key, payload) SELECT 'k', jsonb_build_object('n', n) FROM {} n"


@pytest.mark.slow
def test_a_row_whose_transaction_commits_late_is_not_missed(kafka, app, postgres):
    shop = databases.Postgresql(postgres)
    replacing = {"postgresql://metroline@127.0.0.1/shop": shop.url}
    topic = kafka.topic(1, *example(app, "databases.md", "outbox-id", ["shop-events"], replacing))
    shop.execute(
        "CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "
        "key text NOT NULL, payload jsonb NOT NULL)"
    )

    def published():
        return list(dict.fromkeys(json.loads(one.value)["n"] for one in kafka.read(topic)))

    with closing(shop.connect()) as late:
        late.execute("BEGIN")
        late.execute(INSERT.format("generate_series(0, 0)"))
        shop.execute(INSERT.format("generate_series(1, 1200)"))
        worker = app.start()
        eventually(published)
        worker.kill()
        app.start()
        eventually(lambda: len(published()) == 1200)
        late.execute("COMMIT")
    eventually(lambda: shop.execute("SELECT count(*) FROM outbox") == [(0,)])
    assert published() == [*range(1, 1201), 0]
