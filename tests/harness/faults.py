"""The faults, each of which mends itself, and the seeded schedule that injects them."""

import time
from contextlib import suppress

import psutil
from confluent_kafka import ElectionType, KafkaException

from harness.waiting import eventually
from harness.wire_faults import WireFaults
from harness.worker_faults import WORKERS, WorkerFaults

OF_WORKERS = ["kill", "freeze", "terminate", "delete_disk", "fill_disk", "join_and_leave", "roll"]
OF_THE_ENGINE = ["engine_down", "engine_slow", "engine_forgetful"]
OF_FLOWS = ["outage", "limit", "pause"]
OF_BROKERS = ["kill_broker", "freeze_broker", "change_leaders", "too_few_replicas"]
OF_REQUESTS = ["drop_replies", "delay_replies", "late_requests", "refuse_topics"]
#: These take long, or would slow every other test on a shared broker.
OF_ALL_REQUESTS = ["cut_off", "write_quota", "request_quota"]


class Faults(WorkerFaults):
    def __init__(self, everything, proxy, seed, cluster=None, released=None):
        super().__init__(everything.app, seed, everything.woken, cluster, released)
        self.proxy, self.cluster = proxy, cluster
        self._everything, self._parcels = everything, everything.parcels
        self._wire = WireFaults(everything, self._links, self._chance, cluster)

    def run(self, rounds):
        """Each round has every fault once. The next comes before the last has been got over."""
        names = OF_WORKERS + OF_THE_ENGINE + OF_REQUESTS + ([] if self._released else OF_FLOWS)
        names += OF_BROKERS + OF_ALL_REQUESTS if self.cluster else []
        for left in reversed(range(rounds)):
            turns = self._chance.sample(names, len(names))
            if not left:  # No later exit must make up for one that was refused and then dropped.
                turns.sort(key="refuse_topics".__eq__)
            for name in turns:
                print(time.strftime("%X"), name)
                self._parcels.deliver_parts()
                owner = self._wire if name in OF_REQUESTS + OF_ALL_REQUESTS else self
                getattr(owner, name)(self._chance.randrange(WORKERS))
                self.injected[name] += 1
                time.sleep(self._chance.uniform(0, 3 if self.cluster else 1))
        self._flows = self.app.config["consumers"]
        self.terminate(0)
        self.check_workers()

    def roll(self, _):
        """Removes a flow, or adds it again."""
        flows = self.app.config["consumers"]
        self._flows = {n: flows[n] for n in flows if n != "optional" or n not in self._flows}
        for index in range(WORKERS):
            self.terminate(index)

    def _refuse_calls(self, status, headers):
        self._everything.refusal = (status, headers)
        time.sleep(3 if self.cluster else 1)
        self._everything.refusal = None

    def outage(self, _):
        self._refuse_calls(503, {})

    def limit(self, _):
        self._refuse_calls(429, {"Retry-After": "1"})

    def pause(self, index):
        """It must hold on all workers within 2 s."""
        worker = self.workers[index]
        eventually(lambda: worker.post("/api/flows/ordered/pause", {}).ok)
        began = time.time() + 2
        time.sleep(3)
        self._everything.pauses.append((began * 1000, time.time() * 1000))
        eventually(lambda: worker.post("/api/flows/ordered/resume", {}).ok)

    def _spoil_engine(self, mood):
        self.proxy.mood = mood
        time.sleep(2)
        self.proxy.mood = None

    def engine_down(self, _):
        self._spoil_engine("down")

    def engine_slow(self, _):
        self._spoil_engine("slow")

    def engine_forgetful(self, _):
        self._spoil_engine("forgetful")

    def kill_broker(self, *indexes):
        brokers = [self.cluster.brokers[index] for index in indexes]
        eventually(self._all_are_in_sync, 120)  # Or it is Kafka that may lose records.
        for broker in brokers:
            broker.child.kill()
            time.sleep(5)
        for broker in brokers:
            broker.start()
        for broker in brokers:
            broker.wait()

    def too_few_replicas(self, index):
        self.kill_broker(index, (index + 1) % 3)

    def freeze_broker(self, index):
        process = psutil.Process(self.cluster.brokers[index].child.process.pid)
        process.suspend()
        time.sleep(7)
        process.resume()

    def change_leaders(self, index):
        """Back to the brokers that earlier faults took them from."""
        eventually(self._all_are_in_sync, 120)
        self.app.kafka.admin.elect_leaders(ElectionType.PREFERRED).result()

    def _all_are_in_sync(self):
        with suppress(KafkaException):
            topics = self.app.kafka.topics().values()
            return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())
