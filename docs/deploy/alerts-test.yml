# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ringtap_ring_lost_events_total{hostname="h",ring="lossy"}', values: 0+5x15}
      - {series: 'ringtap_ring_lost_events_total{hostname="h",ring="fine"}', values: 7+0x15}
      - {series: 'ringtap_ring_loss_unknown_total{hostname="h",ring="nixl"}', values: 0+1x15}
      - {series: 'ringtap_ring_writer_state{hostname="h",ring="dead",state="crashed"}', values: 1+0x15}
      - {series: 'ringtap_ring_writer_state{hostname="h",ring="dead",state="alive"}', values: 0+0x15}
      - {series: 'ringtap_ring_writer_state{hostname="h",ring="fine",state="crashed"}', values: 0+0x15}
      - {series: 'ringtap_ring_writer_state{hostname="h",ring="fine",state="alive"}', values: 1+0x15}
      - {series: 'ringtap_ring_writer_state{hostname="h",ring="hung",state="alive"}', values: 1+0x15}
      - {series: 'ringtap_ring_writer_crashes_total{hostname="h",ring="restarted"}', values: 0+0x12 1+0x2}
      - {series: 'ringtap_ring_last_event_age_seconds{hostname="h",ring="dead"}', values: 0+60x15}
      - {series: 'ringtap_ring_last_event_age_seconds{hostname="h",ring="fine"}', values: 1+0x15}
      - {series: 'ringtap_ring_last_event_age_seconds{hostname="h",ring="hung"}', values: 0+60x15}
      - {series: 'ringtap_kernel_duration_seconds_sum{hostname="h",ring="rank0",kernel="matmul"}', values: 0+10x15}
      - {series: 'ringtap_kernel_duration_seconds_sum{hostname="h",ring="rank1",kernel="matmul"}', values: 0+11x15}
      - {series: 'ringtap_kernel_duration_seconds_sum{hostname="h",ring="rank2",kernel="matmul"}', values: 0+30x15}
      - {series: 'ringtap_kernel_duration_seconds_count{hostname="h",ring="rank0",kernel="matmul"}', values: 0+100x15}
      - {series: 'ringtap_kernel_duration_seconds_count{hostname="h",ring="rank1",kernel="matmul"}', values: 0+100x15}
      - {series: 'ringtap_kernel_duration_seconds_count{hostname="h",ring="rank2",kernel="matmul"}', values: 0+100x15}
      - {series: 'ringtap_kernel_duration_seconds_sum{hostname="h",ring="waits",kernel="all_reduce"}', values: 0+50x15}
      - {series: 'ringtap_kernel_duration_seconds_sum{hostname="h",ring="late",kernel="all_reduce"}', values: 0+1x15}
      - {series: 'ringtap_kernel_duration_seconds_count{hostname="h",ring="waits",kernel="all_reduce"}', values: 0+100x15}
      - {series: 'ringtap_kernel_duration_seconds_count{hostname="h",ring="late",kernel="all_reduce"}', values: 0+100x15}
      - {series: 'ringtap_job_stalled_seconds{hostname="h",run="stuck"}', values: 0+0x10 60+60x4}
      - {series: 'ringtap_job_stalled_seconds{hostname="h",run="paused"}', values: 0+0x14 12}
      - {series: 'ringtap_job_culprit{hostname="h",run="stuck",verdict="hung",rank="3",pid="73"}', values: _x11 1+0x4}
      - {series: 'ringtap_job_culprit{hostname="h",run="paused",verdict="hung",rank="0",pid="80"}', values: _x15 1}
      - {series: 'ringtap_job_culprit{hostname="h",run="dead",verdict="failed",rank="1",pid="91"}', values: _x15 1}
    alert_rule_test:
      - eval_time: 15m
        alertname: RingtapJobHung
        exp_alerts:
          - exp_labels: {hostname: h, run: stuck}
            exp_annotations: {summary: Run stuck is held up on h; ringtap diagnose says by whom}
      - eval_time: 15m
        alertname: RingtapRankAtFault
        exp_alerts:
          - exp_labels: {hostname: h, run: stuck, verdict: hung, rank: "3", pid: "73"}
            exp_annotations: {summary: "Run stuck on h: hung, because of rank 3 (pid 73)"}
          - exp_labels: {hostname: h, run: dead, verdict: failed, rank: "1", pid: "91"}
            exp_annotations: {summary: "Run dead on h: failed, because of rank 1 (pid 91)"}
      - eval_time: 15m
        alertname: RingtapEventsLost
        exp_alerts:
          - {exp_labels: {hostname: h, ring: lossy}, exp_annotations: {summary: lossy on h is losing events}}
          - {exp_labels: {hostname: h, ring: nixl}, exp_annotations: {summary: nixl on h is losing events}}
      - eval_time: 15m
        alertname: RingtapWriterCrashed
        exp_alerts:
          - {exp_labels: {hostname: h, ring: dead}, exp_annotations: {summary: The writer of dead on h crashed}}
          - {exp_labels: {hostname: h, ring: restarted}, exp_annotations: {summary: The writer of restarted on h crashed}}
      - eval_time: 15m
        alertname: RingtapWriterStalled
        exp_alerts:
          - exp_labels: {hostname: h, ring: hung}
            exp_annotations: {summary: "hung on h lives, and has recorded nothing for five minutes"}
      - eval_time: 15m
        alertname: RingtapStraggler
        exp_alerts:
          - exp_labels: {hostname: h, ring: rank2, kernel: matmul}
            exp_annotations: {summary: matmul is slow in rank2 on h}
