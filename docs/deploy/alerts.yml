# Prometheus alert rules for `ringtap serve`. alerts-test.yml tests them.
groups:
  - name: ringtap
    rules:
      - alert: RingtapEventsLost
        expr: |
          increase(ringtap_ring_lost_events_total[5m]) > 0
            or increase(ringtap_ring_loss_unknown_total[5m]) > 0
        annotations:
          summary: "{{ $labels.ring }} on {{ $labels.hostname }} is losing events"

      # The state shows a crash that stays; the counter, one that was followed by a restart.
      - alert: RingtapWriterCrashed
        expr: |
          max by (hostname, ring) (
            ringtap_ring_writer_state{state="crashed"} == 1
              or increase(ringtap_ring_writer_crashes_total[5m]) > 0
          )
        annotations:
          summary: "The writer of {{ $labels.ring }} on {{ $labels.hostname }} crashed"

      - alert: RingtapWriterStalled
        expr: |
          ringtap_ring_last_event_age_seconds > 300
            and on (hostname, ring) ringtap_ring_writer_state{state="alive"} == 1
        annotations:
          summary: "{{ $labels.ring }} on {{ $labels.hostname }} lives, and has recorded nothing for five minutes"

      # A host that has only some of the ranks may not know the culprit, but it sees the stall.
      - alert: RingtapJobHung
        expr: ringtap_job_stalled_seconds > 0
        for: 1m
        annotations:
          summary: "Run {{ $labels.run }} is held up on {{ $labels.hostname }}; ringtap diagnose says by whom"

      - alert: RingtapRankAtFault
        expr: ringtap_job_culprit{verdict="failed"} or (ringtap_job_culprit and ringtap_job_culprit offset 1m)
        annotations:
          summary: "Run {{ $labels.run }} on {{ $labels.hostname }}: {{ $labels.verdict }}, because of rank {{ $labels.rank }} (pid {{ $labels.pid }})"

      - record: ring:ringtap_kernel_duration_seconds:mean5m
        expr: |
          sum by (hostname, ring, kernel) (rate(ringtap_kernel_duration_seconds_sum[5m]))
            / (sum by (hostname, ring, kernel) (rate(ringtap_kernel_duration_seconds_count[5m])) > 0)

      # In a ring that has collectives, a long kernel may only be waiting. The verdict covers those rings.
      - alert: RingtapStraggler
        expr: |
          (
            ring:ringtap_kernel_duration_seconds:mean5m
              > on (kernel) group_left
            1.5 * quantile by (kernel) (0.5, ring:ringtap_kernel_duration_seconds:mean5m)
          )
          unless on (hostname, ring) ringtap_kernel_duration_seconds_count{
            kernel=~"(?i)(.*[^a-z]|nccl)?(all_?reduce|all_?gather|all_?to_?all|reduce_?scatter|barrier).*|broadcast|send|recv"
          }
        for: 5m
        annotations:
          summary: "{{ $labels.kernel }} is slow in {{ $labels.ring }} on {{ $labels.hostname }}"
