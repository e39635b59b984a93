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

consumers:
  bank-reply:
    topic: bank-replies
    script: scripts/bank-reply.js

triggers:
  # Each payout reaches the ledger in order, however often the ledger fails.
  payout:
    topic: payouts
    steps:
      - http:
          url: ${LEDGER:http://127.0.0.1:9000}/accounts/{{ json.account }}/entries
          json: {amount: "{{ json.amount }}"}
