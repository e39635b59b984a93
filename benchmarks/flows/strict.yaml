id: ${BENCH_GROUP}
brokers:
  main: {servers: "${BENCH_BOOTSTRAP}"}
triggers:
  strict:
    topic: ${BENCH_INPUT}
    steps:
      - attributes: {seen: "yes"}
