# A project as compose.yaml and the Kubernetes manifests expect it. Put your own flows into flows/.
id: orders
data-dir: ../data

brokers:
  main:
    servers: ${KAFKA}
    create-topics: ${CREATE_TOPICS:false}

include: ["flows/*.yaml"]
reload-scripts: true  # Take up changed flows, such as those of a ConfigMap, with no restart.

web:
  bind: ${WEB_BIND}
  url: ${WEB_URL}
  hosts: [metroline]  # Add each name under which people open the console.
  users:
    - {name: operator, token: "${file:../secrets/operator-token}", role: operator}
    - {name: prometheus, token: "${file:../secrets/prometheus-token}", role: monitor}

log: {format: json}

tracing:
  endpoint: ${COLLECTOR}
