# docs/runbook.md says what to do about each.
groups:
  - name: listory
    rules:
      - alert: ListoryLagging
        expr: max by (stream) (listory_consumer_lag_seconds{stream!="removals"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The lists fed by {{ $labels.stream }} are stale."}

      - alert: ListoryRemovalsLagging
        expr: max by (stream) (listory_consumer_lag_seconds{stream="removals"}) > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Removed items are still being served.}

      - alert: ListoryLagUnknown
        expr: >-
          max by (stream) (max_over_time(listory_consumer_lag_seconds[6h]))
          unless max by (stream) (listory_consumer_lag_seconds)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stream }} has no worker that can reach Kafka."}

      # The rule above needs a worker to have run lately. These two need nothing.
      - alert: ListoryNoScrubber
        expr: absent(listory_consumer_lag_seconds{stream="removals"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No worker is applying removals.}

      - alert: ListoryNoServer
        expr: absent(listory_request_seconds_count)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No server is being scraped.}

      # A counter's first sample is no increase, and a worker finds both of these as it starts.
      - alert: ListoryEventsLost
        expr: >-
          sum by (stream) (increase(listory_offsets_lost_total[1h]) > 0
          or (listory_offsets_lost_total > 0 unless listory_offsets_lost_total offset 1h))
        labels: {severity: critical}
        annotations: {summary: "Kafka dropped records of {{ $labels.stream }} unread."}

      - alert: ListoryRemovalDeadLettered
        expr: >-
          sum by (stream) (increase(listory_dead_letters_total{removal="true"}[1h]) > 0
          or (listory_dead_letters_total{removal="true"} > 0
          unless listory_dead_letters_total offset 1h))
        labels: {severity: critical}
        annotations: {summary: "A removal on {{ $labels.stream }} may not have been applied."}

      - alert: ListoryRefusingEvents
        expr: >-
          sum by (stream) (rate(listory_events_total{outcome="refused"}[5m]))
          / sum by (stream) (rate(listory_events_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of {{ $labels.stream }} is being dead-lettered."}

      - alert: ListoryStoreUnavailable
        expr: sum(rate(listory_store_retries_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Calls on the store keep failing.}

      - alert: ListoryReadsFailing
        expr: >-
          sum(rate(listory_request_seconds_count{status=~"5.."}[5m]))
          / sum(rate(listory_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of reads fail.}

      # A worker counts every stream's group, and so speaks for a stream that has none.
      - alert: ListoryNoWorker
        expr: max by (stream) (listory_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No worker is consuming {{ $labels.stream }}."}

      # Long enough for a rolling upgrade to finish.
      - alert: ListoryStaleWorkers
        expr: max by (stream) (listory_stale_workers) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Workers of {{ $labels.stream }} run an old configuration."}

      - alert: ListoryRemovalLetterOpen
        expr: max by (stream) (listory_open_removal_letters) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A removal on {{ $labels.stream }} is still a dead letter."}

      - alert: ListoryStoreRefusingWrites
        expr: min(listory_store_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The store answers reads but refuses writes.}

      - alert: ListoryIndexNotReady
        expr: min(listory_index_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Removals are waiting for the store's index.}

      - alert: ListoryTimesIn1970
        expr: >-
          sum by (stream) (increase(listory_items_in_1970_total[1h]) > 0
          or (listory_items_in_1970_total > 0 unless listory_items_in_1970_total offset 1h))
        labels: {severity: warning}
        annotations: {summary: "Items of {{ $labels.stream }} are timed in 1970."}

      # The wait outlasts the range, so that one late item on a quiet stream is no alarm.
      - alert: ListoryItemsExpiring
        expr: >-
          sum by (stream) (rate(listory_items_total{outcome="expired"}[10m])) > 0
          unless sum by (stream) (rate(listory_items_total{outcome="stored"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Every item of {{ $labels.stream }} expires on arrival."}

      # A gap stays until it is recovered, so there is nothing to wait for.
      - alert: ListoryStoreRestored
        expr: max by (stream) (listory_missing_records) > 0
        labels: {severity: critical}
        annotations: {summary: "The store has lost records of {{ $labels.stream }}."}

      # A worker may catch up between two measurements, so its notice counts too.
      - alert: ListoryGroupOffsetsLost
        expr: >-
          max by (stream) (listory_group_behind_store) > 0
          or max by (stream) (listory_notices{notice="group_behind_store"})
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Kafka has lost the offsets of {{ $labels.stream }}."}

      - alert: ListoryErasuresUnswept
        expr: max(listory_unswept_seconds) > 86400
        labels: {severity: warning}
        annotations: {summary: An erasure has awaited a sweep for over a day.}

      - alert: ListoryCacheBypassed
        expr: sum by (feature) (rate(listory_cache_reads_total{result="bypass"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Reads of {{ $labels.feature }} bypass its coherent cache."}

      # The notices left out here have alerts of their own.
      - alert: ListoryNotice
        expr: >-
          max by (stream, notice)
          (listory_notices{notice!~"events_lost|group_behind_store|times_in_1970|items_expired"})
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "listory status {{ $labels.stream }} tells of {{ $labels.notice }}."}

      # History's metrics are apart from ingest's, and absent while it is off. No list is stale.
      - alert: ListoryHistoryLagging
        expr: max by (stream) (listory_history_lag_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "History is behind {{ $labels.stream }}."}

      - alert: ListoryNoHistoryWorker
        expr: max by (stream) (listory_history_workers) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "No worker is keeping {{ $labels.stream }} in history."}

      - alert: ListoryHistoryUnreachable
        expr: min(listory_history_reachable) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: History's table does not open.}

      - alert: ListoryHistoryEventsLost
        expr: >-
          sum by (stream) (increase(listory_history_offsets_lost_total[1h]) > 0
          or (listory_history_offsets_lost_total > 0
          unless listory_history_offsets_lost_total offset 1h))
        labels: {severity: critical}
        annotations: {summary: "Kafka dropped records of {{ $labels.stream }} that history lacks."}
