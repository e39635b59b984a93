# Each deployment is one job, with "metroline" in its name.
groups:
  - name: metroline
    rules:
      - alert: NoWorkers
        expr: absent(up{job=~".*metroline.*"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Metroline worker can be scraped, so the other alerts are blind.
          description: Look at the workers, and at the token that Prometheus gives them.

      - alert: WorkerDown
        expr: up{job=~".*metroline.*"} == 0 or metroline_process_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}, or one of its processes, cannot be scraped."
          description: Its parked messages, held keys and dead letters may be missing from the sums.

      - alert: NotReady
        expr: metroline_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready."
          description: "`metroline status` gives the reason, such as a topic, a login or a broker."

      - alert: TriggerBlocked
        expr: max by (job, flow) (metroline_blocked_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.flow }} has failed on one record for {{ $value | humanizeDuration }}."
          description: "`metroline status` shows the error. Mend it, or use `metroline flow skip`."

      - alert: DeadLetters
        expr: sum by (job, flow) (metroline_open_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} dead letters are open for {{ or $labels.flow "no flow" }}.'
          description: "See `metroline dlt causes`, and then replay or discard them."

      - alert: RunsInDoubt
        expr: sum by (job, flow) (metroline_runs{state="in-doubt"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} runs of {{ $labels.flow }} are in doubt, and have no dead letter."
          description: Ask the target whether each call has arrived, and use `metroline run resume`.

      - alert: MessagesDropped
        expr: sum by (job, flow) (increase(metroline_messages_total{outcome="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }} has failed on messages that are not delivered again."
          description: It is a trigger that does not wait. The log has their ids.

      - alert: DeletedUnread
        # A series can begin above zero, and `increase` would miss that.
        expr: >-
          sum by (job, topic) (
            metroline_deleted_unread_total > 0
            unless metroline_deleted_unread_total == metroline_deleted_unread_total offset 1h
          )
        labels: {severity: critical}
        annotations:
          summary: "Records of {{ $labels.topic }} were deleted before they were read."
          description: The log has their offsets. Have them sent again, and raise the topic's retention.

      - alert: TransactionOpen
        expr: max by (job, flow) (metroline_lag_behind_transaction) > 0 unless sum by (job, flow) (rate(metroline_messages_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }} waits for a producer to end its open transaction."
          description: "`metroline status` names the partition and the offset."

      - alert: FallingBehind
        expr: max by (job, flow) (metroline_lag{stage="source"}) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }} is {{ $value | humanize }} records behind."
          description: Add workers if they are busy, and raise `concurrency` if they are idle.

      - alert: KeysHeld
        expr: sum by (job, flow) (metroline_held_keys) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} keys of {{ $labels.flow }} wait behind a message that fails."
          description: The console lists them, each with its error.

      - alert: ServiceDown
        expr: max by (job, service) (metroline_service_down) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} is down, and its flows wait."
          description: They go on by themselves once it answers. `metroline status` has the cause.

      - alert: MetroStuck
        expr: sum by (job, line) (metroline_metro_stuck) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages cannot leave the line {{ $labels.line }}."
          description: Their `expired` or `failure` topic refuses them. The log says why.

      - alert: StillPaused
        expr: max by (job, flow) (metroline_paused) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }} has been paused for four hours."
          description: "`metroline flow audit` says by whom, and `metroline flow resume` ends it."
