"""Splits, rejections and `now` in `metroline test`."""

import json
from textwrap import dedent

from metroline.testing.runner import run_cases
from payment_file import payment_file

from harness.manual import ROOT, examples
from harness.project import HEAD


def failures(folder, config, cases):
    (folder / "metroline.yaml").write_text(HEAD + dedent(config), encoding="utf-8")
    (folder / "cases.yaml").write_text(dedent(cases), encoding="utf-8")
    outcomes = run_cases(folder / "metroline.yaml", folder / "cases.yaml")
    return ["\n".join(outcome.failure) for outcome in outcomes]


def example(page, words):
    [found] = [e.text for e in examples("yaml", pages=[ROOT / "docs" / page]) if words in e.text]
    return found


def test_the_manuals_transfers_are_booked_on_the_day_of_the_cases_clock(tmp_path):
    cases = """
    - name: it
      steps:
        - send: {topic: transfers, json: {id: 1, amount: 0}}
        - send: {topic: transfers, json: {id: 2, amount: -1}}
        - advance: 23h
        - send: {topic: transfers, json: {id: 3, amount: 1}}
      expect:
        topics:
          bookings: [{json: {id: 3, amount: 1}, headers: {booked-on: 2030-01-02}}]
          transfers-retry-0: []
        dead-letters: [{error: transfer 2 has a negative amount}]
    """
    assert failures(tmp_path, example("steps.md", "booked-on"), cases) == [""]


def test_the_manuals_order_is_split(tmp_path):
    cases = """
    - name: it
      steps: [send: {topic: orders, json: {id: 7, items: [{a: 1}, {a: 2}]}}]
      expect:
        topics:
          picks: [{json: {a: 1}, headers: {order: 7, item: 1 of 2}}, {json: {a: 2}}]
          orders-in-picking: [{json: {id: 7, items: [{a: 1}, {a: 2}]}}]
    """
    assert failures(tmp_path, example("steps.md", "picks"), cases) == [""]


def test_the_manuals_payment_file_is_reported_after_ten_minutes_without_one_answer(tmp_path):
    cases = """
    - name: it
      stubs: {services: {screening: [{json: 1}, 500, 202, {json: 3}]}}
      steps:
        - send: {topic: payment-files, value: FILE}
        - advance: 10m
        - expect: {topics: {payment-reports: []}, parked: {answers: [{json: 1}, {json: 3}]}}
        - advance: 2m
      expect:
        parked: {answers: []}
        topics:
          payment-reports:
            - {json: [1, 3, {file: F, transactions: 3}], headers: {merge.complete: "false"}}
    """.replace("FILE", json.dumps(payment_file("F", 3).decode()))
    assert failures(tmp_path, example("metro.md", "payment-reports"), cases) == [""]


def test_each_part_starts_its_own_process_once(tmp_path):
    (tmp_path / "start.js").write_text(
        "function callService() { api.process.v1.startProcess('pay', {businessKey: 'same'}) }"
    )
    config = """
    bpms: {url: 'http://127.0.0.1:1'}
    consumers: {c: {topic: t, steps: [split: {lines: true, steps: [script: start.js]}]}}
    """
    cases = r"""
    - name: it
      stubs: {bpms: [ok, down, ok, ok]}
      steps: [send: {topic: t, value: "x\nx\nx"}, advance: 1m]
      expect: {started: [{}, {}, {}], dead-letters: [], topics: {t-retry-0: [{}], t-retry-1: []}}
    """
    assert failures(tmp_path, config, cases) == [""]


def test_python_inside_a_split_is_stubbed(tmp_path):
    (tmp_path / "in_a_split.py").write_text("def f(message): raise SystemError")
    config = """
    consumers:
      c:
        topic: t
        steps:
          - split:
              json: json
              steps: [split: {json: json, steps: [python: 'in_a_split:f', publish: {topic: out}]}]
    """
    cases = """
    - name: it
      stubs: {python: [{returns: {value: a}}, ok]}
      steps: [send: {topic: t, json: [[1], [2]]}]
      expect: {topics: {out: [{value: a}, {value: 2}]}}
    """
    assert failures(tmp_path, config, cases) == [""]


def test_the_manuals_trigger_keeps_what_is_rejected_and_blocks_on_the_rest(tmp_path):
    config = example("triggers.md", "rejected:")
    config += "    on-failure: [publish: {topic: told, value: '{{ error.step }}'}]\n"
    cases = """
    - name: it
      stubs: {http: [500, 422, 200]}
      steps:
        - send: {topic: plant.events, key: a, json: {celsius: -300}}
        - send: {topic: plant.events, key: b, json: {celsius: 1}}
        - expect: {blocked: [machine-events], dead-letters: [{key: a}]}
        - advance: 1s
        - send: {topic: plant.events, key: c, json: {celsius: 1}}
      expect:
        blocked: []
        calls: [{}, {}, {url: "http://127.0.0.1:9000/machines/c"}]
        topics: {told: [{value: reject}, {value: http}]}
        dead-letters:
          - {consumer: machine-events, json: {celsius: -300}, error: a reports an impossible}
          - {key: b, error: answers 422}
    """
    assert failures(tmp_path, config, cases) == [""]
