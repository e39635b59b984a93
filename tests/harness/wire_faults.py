"""The faults of single requests: throttled, refused, unanswered or late. Most strike an exit."""

import time
from contextlib import ExitStack

from harness.kafka_proxy import Api
from harness.waiting import eventually

#: Longer than a request's timeout, and than a session's.
LONG_SECONDS = 6


def strike(links, orders, meanwhile):
    """Each order goes to all links, and must strike on one while that context lasts."""
    rules = [[order(link) for link in links] for order in orders]
    with meanwhile:
        eventually(lambda: all(any(rule.struck for rule in same) for same in rules), 120)
        deadline = time.monotonic() + LONG_SECONDS  # A partition may move before its turn.
        while time.monotonic() < deadline and any(
            rule.struck and not rule.answered for same in rules for rule in same
        ):
            time.sleep(0.05)
        for link in links:
            link.mend()


class WireFaults:
    """`links` are the workers' proxies. On a `cluster` of its own, a fault may take longer."""

    def __init__(self, everything, links, chance, cluster=None):
        self.app, self.kafka, self.parcels = everything.app, everything.kafka, everything.parcels
        self._links, self._chance, self._cluster = links, chance, cluster
        metro, self._table = everything.metro, self.parcels.transactional_id
        self._outputs = [everything.topics["copies"], metro.taken, metro.expired]
        self._requests = [
            (Api.END_TXN, self._table),
            (Api.PRODUCE, self.parcels.exited),
            (Api.PRODUCE, metro.commands),
            (Api.PRODUCE, everything.topics["copies"]),
            (Api.OFFSET_COMMIT, everything.topics["strict"]),
        ]

    def _cuts(self):
        """Otherwise the client is left to time out."""
        return not self._cluster or self._chance.random() < 0.5

    def _strike(self, *orders):
        self.parcels.await_parked()
        strike(self._links, orders, self.parcels.leaving())

    def drop_replies(self, _):
        cut = self._cuts()
        self._strike(*(lambda link, r=r: link.drop_reply(*r, cut) for r in self._requests))

    def delay_replies(self, _):
        seconds = LONG_SECONDS if self._cluster else 0.5
        self._strike(
            *(lambda link, r=r: link.delay_reply(r[0], seconds, r[1]) for r in self._requests)
        )

    def late_requests(self, _):
        """The end of one transaction arrives when a later one is half written."""
        end, of_the_exit, put, _, commit = self._requests
        self._strike(
            lambda link: link.deliver_late(*end, after=of_the_exit),
            lambda link: link.deliver_late(*put, after=put),
            lambda link: link.deliver_late(*commit, after=commit),
        )

    def refuse_topics(self, index):
        user = self.app.id if self._cluster else "ANONYMOUS"
        self.parcels.await_parked()
        with (
            self.kafka.denied("write", self.parcels.exited, user=user),
            self.kafka.denied("write", self._outputs[index], user=user),
            self.parcels.leaving(),
        ):
            time.sleep(2)

    def cut_off(self, index):
        with self._links[index].cut_off(silently=not self._cuts()):
            time.sleep(LONG_SECONDS)

    def _throttle(self, quota, value):
        self.parcels.await_parked()
        with ExitStack() as throttled:
            throttled.enter_context(self.kafka.quota(quota, value, self.app.id))
            with self.parcels.leaving():
                time.sleep(2 * LONG_SECONDS)
                throttled.close()

    def write_quota(self, _):
        self._throttle("producer_byte_rate", 100_000)

    def request_quota(self, _):
        self._throttle("request_percentage", 1)
