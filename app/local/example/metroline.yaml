# yaml-language-server: $schema=editor/metroline.schema.json
id: mortgage

brokers:
  main:
    servers: ${KAFKA:127.0.0.1:9092}
    create-topics: true
    session-timeout: 6s

script:
  events:
    main:
      # Seconds, so that you can watch. The default is 3 attempts, 60 s and 300 s apart.
      retry: {max-attempts: 3, initial-interval: 2s, multiplier: 2}

bpms:
  url: ${ENGINE:http://127.0.0.1:8080/engine-rest}

services:
  ledger:
    url: ${LEDGER:http://127.0.0.1:9000}
    outage: {probe-every: 1s}

consumers:
  bank-reply:
    topic: bank-replies
    script: scripts/bank-reply.js

  # An account's instalments are booked in order. One that fails holds up no other account.
  instalment:
    topic: instalments
    retry: {keep-order: true, max-attempts: unlimited, max-interval: 4s}
    steps:
      - http:
          service: ledger
          path: /accounts/{{ key }}/entries
          json: {amount: "{{ json.amount }}"}

  # An order waits for two quotes, in whichever sequence they come, and all leave as one array.
  quote:
    topic: quotes
    retry: {max-attempts: 1}
    steps:
      - put-metro: {line: offers, correlation: "{{ json.order }}"}
    on-failure: &report
      - value: {json: {flow: "{{ flow }}", error: "{{ error.message }}"}}
      - put-metro: {line: errors, correlation: false}
  order:
    topic: orders
    retry: {max-attempts: 1}
    steps:
      - merge-metro:
          {line: offers, correlation: "{{ json.order }}", expect: 2, wait: 5m,
           header: "[", demarcator: ",", footer: "]", to: offers, failure: unmatched}
    on-failure: *report

  # Documents are parked until one closes their dossier, or they are withdrawn.
  document:
    topic: documents
    steps:
      - attributes: {correlation: "{{ xml('/*/@application') }}", kind: "{{ xml('name(/*)') }}"}
      - when: attributes.kind == 'withdrawal'
        get-metro: {line: documents, to: withdrawn, failure: unmatched}
      - when: attributes.kind == 'closing'
        merge-metro:
          {line: documents, header: <dossier>, footer: </dossier>, strip-xml-declarations: true,
           to: dossiers, failure: unmatched}
      - put-metro: {line: documents}

  # A loan's funds are reserved. It waits for the fraud check, and is then booked or released.
  fraud-answer:
    topic: fraud-answers
    steps: [{put-metro: {line: fraud, correlation: "{{ json.loan }}"}}]
  loan:
    topic: loans
    durable: true
    business-key: "{{ json.loan }}"
    steps:
      - name: reserve
        http: {service: ledger, path: /reserve, save-as: reservation}
        at-most-once: true
        undo:
          - {name: release, http: {service: ledger, path: "/release/{{ vars.reservation.json.id }}"}}
      - {name: ask, publish: {topic: fraud-requests}}
      - try:
          - name: answer
            wait-for: {line: fraud, correlation: "{{ json.loan }}", timeout: 2h, save-as: fraud}
          - {when: "vars.fraud.json.decision != 'approved'", cancel: the bank refused it}
          - {name: book, http: {service: ledger, path: /book}}
        catch:
          - cancel: "{{ error.message }}"
      - {name: notify, publish: {topic: loans-done}}

triggers:
  # Each payout reaches the ledger in order, however often the ledger fails.
  payout:
    topic: payouts
    steps:
      - http:
          url: ${LEDGER:http://127.0.0.1:9000}/accounts/{{ json.account }}/entries
          json: {amount: "{{ json.amount }}"}

metro:
  lines:
    offers: {ttl: 7d, expired: offers-expired}
    documents: {}
    fraud: {ttl: 1d, expired: unclaimed-answers}
    errors: {exit: {to: all-errors, every: 1s}}

tables: {partitions: 2}
