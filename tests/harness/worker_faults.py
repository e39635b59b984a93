"""Three workers, each behind a proxy of its own, and what can befall their processes and disks."""

import random
import shutil
import time
from collections import Counter

import psutil

from harness.kafka_proxy import KafkaProxy

WORKERS = 3
SESSION_SECONDS = 4


class WorkerFaults:
    def __init__(self, app, seed, woken, cluster=None, released=None):
        """`woken` is given the time, in milliseconds, whenever a frozen worker goes on."""
        self.app, self._woken, self._released = app, woken, released
        self.injected = Counter()
        self._chance = random.Random(seed)
        self._flows = dict(app.config["consumers"])
        tls = cluster.tls() if cluster else (None, None)
        self._links = [KafkaProxy(app.broker["servers"], tls) for _ in range(WORKERS)]
        self.workers = [self._start(app.folder / f"data{n}", n) for n in range(WORKERS)]

    def close(self):
        for link in self._links:
            link.close()

    def check_workers(self):
        for worker in self.workers:
            assert worker.child.process.poll() is None, "a worker has ended by itself"

    def _start(self, data_dir, link):
        brokers = {"main": self.app.broker | {"servers": self._links[link].address}}
        blocks = {"consumers": self._flows, "brokers": brokers}
        return self.app.start(ready=False, data_dir=data_dir, released=self._released, **blocks)

    def _restart(self, index):
        self.workers[index] = self._start(self.workers[index].data_dir, index)

    def kill(self, index):
        assert self.workers[index].child.process.poll() is None, "it has ended by itself"
        self.workers[index].kill()
        self._restart(index)

    def terminate(self, index):
        self.workers[index].stop()
        self._restart(index)

    def freeze(self, index):
        self.workers[index].process.suspend()
        time.sleep(SESSION_SECONDS + 2)
        self._woken.append(time.time() * 1000)
        self.workers[index].process.resume()

    def delete_disk(self, index):
        shutil.rmtree(self.workers[index].data_dir, ignore_errors=True)
        time.sleep(1)
        self.kill(index)

    def fill_disk(self, index):
        """No file of the process can grow, which needs no privileges."""
        process = self.workers[index].process
        before = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, before[1]))
        time.sleep(3)
        process.rlimit(psutil.RLIMIT_FSIZE, before)

    def join_and_leave(self, index):
        guest = self._start(self.app.folder / "guest", index)
        time.sleep(self._chance.uniform(1, 4))
        guest.stop()
