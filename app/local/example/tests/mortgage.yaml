# yaml-language-server: $schema=../editor/cases.schema.json
- name: an early reply is retried, and then wakes its process
  stubs: {bpms: [not-waiting, ok]}
  steps:
    - send: {topic: bank-replies, json: {application: p1, decision: approved}}
    - expect: {correlated: []}
    - advance: 2s
  expect:
    correlated: [{instance: p1, message: bank-reply, variables: {decision: approved}}]
    dead-letters: []

- name: a reply that is cut short ends in the DLT
  steps:
    - send: {topic: bank-replies, value: '{"application": '}
    - advance: 1m
  expect:
    dead-letters: [{consumer: bank-reply, error: SyntaxError}]

- name: a payout that fails is not overtaken
  stubs: {http: [503, 204, 204]}
  steps:
    - send: {topic: payouts, json: {account: PL-61, amount: 1000}}
    - send: {topic: payouts, json: {account: PL-61, amount: 2000}}
    - expect: {blocked: [payout]}
    - advance: 1s
  expect:
    calls: [{json: {amount: 1000}}, {json: {amount: 1000}}, {json: {amount: 2000}}]

- name: an order is merged with its two quotes
  steps:
    - send: {topic: quotes, json: {order: 7, rate: 5.1}}
    - send: {topic: orders, json: {order: 7}}
    - send: {topic: quotes, json: {order: 7, rate: 4.9}}
  expect:
    topics:
      offers: [{json: [{order: 7, rate: 5.1}, {order: 7, rate: 4.9}, {order: 7}]}]
    parked: {offers: []}

- name: a quote with no order expires after a week
  steps:
    - send: {topic: quotes, json: {order: 8}}
    - advance: 7d
  expect:
    topics:
      offers-expired: [{headers: {metro.correlation: "8"}}]

- name: an instalment that fails holds its account, and no other
  stubs: {services: {ledger: [409, 204, 204, 204]}}
  steps:
    - send: {topic: instalments, key: PL-61, json: {amount: 1}}
    - send: {topic: instalments, key: PL-61, json: {amount: 2}}
    - send: {topic: instalments, key: PL-27, json: {amount: 3}}
    - expect: {held: [{key: PL-61, attempt: 2, error: "409"}, {json: {amount: 2}}]}
    - advance: 2s
  expect:
    calls: [{json: {amount: 1}}, {json: {amount: 3}}, {json: {amount: 1}}, {json: {amount: 2}}]
    held: []

- name: a loan is booked once it is approved, even if its worker is killed
  stubs: {services: {ledger: {json: {id: R-1}}}}
  steps:
    - send: {topic: loans, json: {loan: L-1, amount: 9000}}
    - expect: {runs: [{key: L-1, state: waiting, step: answer, vars: {reservation.json.id: R-1}}]}
    - crash: book
    - send: {topic: fraud-answers, json: {loan: L-1, decision: approved}}
  expect:
    runs: [{state: done}]
    topics: {fraud-requests: [{}], loans-done: [{json: {loan: L-1, amount: 9000}}]}

- name: a loan that gets no answer is released after two hours
  stubs: {services: {ledger: [{json: {id: R-2}}, 204]}}
  steps:
    - send: {topic: loans, json: {loan: L-2, amount: 9000}}
    - advance: 2h
  expect:
    runs: [{state: cancelled, reason: no answer}]
    calls: [{}, {url: "http://127.0.0.1:9000/release/R-2"}]
    topics: {loans-done: []}
