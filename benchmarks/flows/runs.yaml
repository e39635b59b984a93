id: ${BENCH_GROUP}
brokers:
  main: {servers: "${BENCH_BOOTSTRAP}", create-topics: true}
consumers:
  payout:
    topic: ${BENCH_INPUT}
    durable: true
    concurrency: 256
    steps:
      - {name: reserve, http: {url: "${BENCH_URL}", body: "reserve {{ value }}"}}
      - {name: check, http: {url: "${BENCH_URL}", body: "check {{ value }}"}}
      - {name: book, http: {url: "${BENCH_URL}", body: "book {{ value }}"}}
