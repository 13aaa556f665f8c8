# promtool test rules alerts_test.yml. Each alert is shown both silent and firing.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'listory_consumer_lag_seconds{stream="reads",instance="a"}', values: 0+60x20}
      - {series: 'listory_consumer_lag_seconds{stream="likes",instance="a"}', values: 100x20}
      - {series: 'listory_consumer_lag_seconds{stream="removals",instance="b"}', values: 0 0 100x8 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: ListoryLagging}
      - eval_time: 10m
        alertname: ListoryLagging
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: The lists fed by reads are stale.}
      - {eval_time: 5m, alertname: ListoryRemovalsLagging}
      - eval_time: 9m
        alertname: ListoryRemovalsLagging
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: Removed items are still being served.}
      - {eval_time: 10m, alertname: ListoryLagUnknown}
      - eval_time: 18m
        alertname: ListoryLagUnknown
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: removals has no worker that can reach Kafka.}

  - interval: 1m
    input_series:
      - {series: 'listory_offsets_lost_total{stream="reads"}', values: 1x90}
      - {series: 'listory_offsets_lost_total{stream="likes"}', values: 0x70 1x20}
      - {series: 'listory_dead_letters_total{stream="removals",removal="true"}', values: 0x70 1x20}
      - {series: 'listory_dead_letters_total{stream="reads",removal="false"}', values: 0+1x90}
    alert_rule_test:
      - eval_time: 1m
        alertname: ListoryEventsLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: reads}
            exp_annotations: {summary: Kafka dropped records of reads unread.}
      - {eval_time: 69m, alertname: ListoryEventsLost}
      - eval_time: 75m
        alertname: ListoryEventsLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: likes}
            exp_annotations: {summary: Kafka dropped records of likes unread.}
      - {eval_time: 69m, alertname: ListoryRemovalDeadLettered}
      - eval_time: 75m
        alertname: ListoryRemovalDeadLettered
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: A removal on removals may not have been applied.}

  - interval: 1m
    input_series:
      - {series: 'listory_events_total{stream="reads",outcome="applied"}', values: 0+1000x30}
      - {series: 'listory_events_total{stream="reads",outcome="refused"}', values: 0+1x10 10+100x20}
      - {series: 'listory_store_retries_total', values: 0 3x9 3+10x20}
      - {series: 'listory_request_seconds_count{status="200"}', values: 0+1000x30}
      - {series: 'listory_request_seconds_count{status="503"}', values: 0+1x10 10+100x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: ListoryRefusingEvents}
      - eval_time: 25m
        alertname: ListoryRefusingEvents
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: Over 1% of reads is being dead-lettered.}
      - {eval_time: 10m, alertname: ListoryStoreUnavailable}
      - eval_time: 25m
        alertname: ListoryStoreUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Calls on the store keep failing.}
      - {eval_time: 10m, alertname: ListoryReadsFailing}
      - eval_time: 25m
        alertname: ListoryReadsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 1% of reads fail.}

  - interval: 1m
    input_series:
      - {series: 'listory_consumer_lag_seconds{stream="removals"}', values: 0x10 stale}
      - {series: 'listory_request_seconds_count{status="200"}', values: 0x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: ListoryNoScrubber}
      - {eval_time: 10m, alertname: ListoryNoServer}
      - eval_time: 12h
        alertname: ListoryNoScrubber
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: No worker is applying removals.}
      - eval_time: 20m
        alertname: ListoryNoServer
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No server is being scraped.}

  # Each gauge has a short spell, as in a restart, and then a long one.
  - interval: 1m
    input_series:
      - {series: 'listory_workers{stream="reads"}', values: 2x60}
      - {series: 'listory_workers{stream="removals"}', values: 1 0 0 1x7 0x50}
      - {series: 'listory_stale_workers{stream="reads"}', values: 2x9 0x9 1x40}
      - {series: 'listory_open_removal_letters{stream="reads"}', values: 0x600}
      - {series: 'listory_open_removal_letters{stream="follows"}', values: 0x10 1x500 0x90}
      - {series: 'listory_store_writable{stream="reads",instance="a"}', values: 1x60}
      - {series: 'listory_store_writable{stream="reads",instance="b"}', values: 1 0 1x8 0x50}
      - {series: 'listory_index_ready{stream="removals"}', values: 1 0 0 1x7 0x50}
      - {series: 'listory_notices{stream="reads",notice="events_lost"}', values: 1x60}
      - {series: 'listory_notices{stream="removals",notice="slow_removal"}', values: _x10 1x50}
    alert_rule_test:
      - {eval_time: 2m, alertname: ListoryNoWorker}
      - eval_time: 20m
        alertname: ListoryNoWorker
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: No worker is consuming removals.}
      - {eval_time: 9m, alertname: ListoryStaleWorkers}
      - eval_time: 55m
        alertname: ListoryStaleWorkers
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: Workers of reads run an old configuration.}
      - eval_time: 8h
        alertname: ListoryRemovalLetterOpen
        exp_alerts:
          - exp_labels: {severity: critical, stream: follows}
            exp_annotations: {summary: A removal on follows is still a dead letter.}
      - {eval_time: 9h, alertname: ListoryRemovalLetterOpen}
      - {eval_time: 1m, alertname: ListoryStoreRefusingWrites}
      - eval_time: 20m
        alertname: ListoryStoreRefusingWrites
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The store answers reads but refuses writes.}
      - {eval_time: 2m, alertname: ListoryIndexNotReady}
      - eval_time: 20m
        alertname: ListoryIndexNotReady
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Removals are waiting for the store's index.}
      - {eval_time: 9m, alertname: ListoryNotice}
      - eval_time: 20m
        alertname: ListoryNotice
        exp_alerts:
          - exp_labels: {severity: warning, stream: removals, notice: slow_removal}
            exp_annotations: {summary: listory status removals tells of slow_removal.}

  # reads goes wrong after 70 minutes, likes has some late items, and quiet has one.
  - interval: 1m
    input_series:
      - {series: 'listory_items_in_1970_total{stream="reads"}', values: 0x70 50+50x40}
      - {series: 'listory_items_total{stream="reads",outcome="stored"}', values: 0+50x70 3500x40}
      - {series: 'listory_items_total{stream="reads",outcome="expired"}', values: 0x70 50+50x40}
      - {series: 'listory_items_total{stream="likes",outcome="stored"}', values: 0+50x110}
      - {series: 'listory_items_total{stream="likes",outcome="expired"}', values: 0+5x110}
      - {series: 'listory_items_total{stream="quiet",outcome="stored"}', values: 0x110}
      - {series: 'listory_items_total{stream="quiet",outcome="expired"}', values: 0x60 1x50}
    alert_rule_test:
      - {eval_time: 69m, alertname: ListoryTimesIn1970}
      - eval_time: 75m
        alertname: ListoryTimesIn1970
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: Items of reads are timed in 1970.}
      - {eval_time: 69m, alertname: ListoryItemsExpiring}
      - eval_time: 100m
        alertname: ListoryItemsExpiring
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: Every item of reads expires on arrival.}

  - interval: 1m
    input_series:
      - {series: 'listory_missing_records{stream="reads"}', values: 0x60}
      - {series: 'listory_missing_records{stream="removals"}', values: 0x9 7x19 0x30}
      - {series: 'listory_group_behind_store{stream="reads"}', values: 0 1 0x7 1x19 0x30}
      - {series: 'listory_notices{stream="likes",notice="group_behind_store"}', values: _x40 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: ListoryStoreRestored}
      - eval_time: 10m
        alertname: ListoryStoreRestored
        exp_alerts:
          - exp_labels: {severity: critical, stream: removals}
            exp_annotations: {summary: The store has lost records of removals.}
      - {eval_time: 31m, alertname: ListoryStoreRestored}
      - {eval_time: 1m, alertname: ListoryGroupOffsetsLost}
      - eval_time: 20m
        alertname: ListoryGroupOffsetsLost
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: Kafka has lost the offsets of reads.}
      - eval_time: 50m
        alertname: ListoryGroupOffsetsLost
        exp_alerts:
          - exp_labels: {severity: warning, stream: likes}
            exp_annotations: {summary: Kafka has lost the offsets of likes.}
      - {eval_time: 50m, alertname: ListoryNotice}

  - interval: 1m
    input_series:
      - {series: 'listory_unswept_seconds{stream="removals"}', values: 85800+60x20 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: ListoryErasuresUnswept}
      - eval_time: 11m
        alertname: ListoryErasuresUnswept
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: An erasure has awaited a sweep for over a day.}
      - {eval_time: 22m, alertname: ListoryErasuresUnswept}

  - interval: 1m
    input_series:
      - {series: 'listory_cache_reads_total{feature="a.b", result="bypass"}', values: 0+60x20 1200x10}
      - {series: 'listory_cache_reads_total{feature="a.c", result="miss"}', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: ListoryCacheBypassed}
      - eval_time: 15m
        alertname: ListoryCacheBypassed
        exp_alerts:
          - exp_labels: {severity: warning, feature: a.b}
            exp_annotations: {summary: Reads of a.b bypass its coherent cache.}
      - {eval_time: 25m, alertname: ListoryCacheBypassed}

  - interval: 1m
    input_series:
      - {series: 'listory_history_lag_seconds{stream="reads"}', values: 0+300x40}
      - {series: 'listory_history_lag_seconds{stream="removals"}', values: 600x40}
      - {series: 'listory_history_workers{stream="reads"}', values: 1x40}
      - {series: 'listory_history_workers{stream="likes"}', values: 1x10 0x30}
      - {series: 'listory_history_reachable{stream="reads"}', values: 1x10 0x30}
      - {series: 'listory_history_offsets_lost_total{stream="reads"}', values: 0x20 1x20}
    alert_rule_test:
      - {eval_time: 30m, alertname: ListoryLagging}
      - {eval_time: 30m, alertname: ListoryRemovalsLagging}
      - {eval_time: 15m, alertname: ListoryHistoryLagging}
      - eval_time: 30m
        alertname: ListoryHistoryLagging
        exp_alerts:
          - exp_labels: {severity: warning, stream: reads}
            exp_annotations: {summary: History is behind reads.}
      - {eval_time: 15m, alertname: ListoryNoHistoryWorker}
      - eval_time: 30m
        alertname: ListoryNoHistoryWorker
        exp_alerts:
          - exp_labels: {severity: warning, stream: likes}
            exp_annotations: {summary: No worker is keeping likes in history.}
      - {eval_time: 15m, alertname: ListoryHistoryUnreachable}
      - eval_time: 30m
        alertname: ListoryHistoryUnreachable
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: History's table does not open.}
      - {eval_time: 15m, alertname: ListoryHistoryEventsLost}
      - eval_time: 30m
        alertname: ListoryHistoryEventsLost
        exp_alerts:
          - exp_labels: {severity: critical, stream: reads}
            exp_annotations: {summary: Kafka dropped records of reads that history lacks.}
