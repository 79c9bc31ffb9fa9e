# For `promtool test rules`: each alert stays quiet on a healthy group, and fires on a sick one.
rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      # Two targets report the same fleet, and one of them has stopped at minute 10.
      - { series: 'jobgate_resume_loop_last_pass_timestamp_seconds{instance="a"}', values: "0+60x10 600x20" }
      - { series: 'jobgate_resume_loop_last_pass_timestamp_seconds{instance="b"}', values: "0+60x20 1200x10" }
      - { series: jobgate_unreachable_groups, values: "0x20 2x10" }
      - { series: jobgate_state_replicas, values: "1x10 0x20" }
    alert_rule_test:
      - { eval_time: 15m, alertname: JobgateJobsUnprotected }
      - eval_time: 25m
        alertname: JobgateJobsUnprotected
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No replica protects jobs from the loss of the state Redis's primary.
              action: jobgate doctor
      - { eval_time: 20m, alertname: JobgateResumeLoopDown }
      - { eval_time: 20m, alertname: JobgateGroupsUnreachable }
      - { eval_time: 30m, alertname: JobgateMetricsMissing }
      - eval_time: 25m
        alertname: JobgateResumeLoopDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No resume loop has made a pass for a minute., action: Start one. }
      - eval_time: 25m
        alertname: JobgateGroupsUnreachable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: The Redis of 2 groups does not answer., action: jobgate status }
      - eval_time: 45m
        alertname: JobgateMetricsMissing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Nothing reports jobgate's gauges.
              action: Check the state Redis, and the process that serves them.

  - interval: 1m
    input_series:
      - { series: 'jobgate_urgency_seconds{group="Well"}', values: "2x90" }
      - { series: 'jobgate_urgency_seconds{group="Sick"}', values: "0+60x90" }
      - { series: 'jobgate_oldest_wait_seconds{group="Well"}', values: "600x90" }
      - { series: 'jobgate_oldest_wait_seconds{group="Sick"}', values: "0+60x90" }
      - { series: 'jobgate_set_aside_jobs{group="Well"}', values: "0x90" }
      - { series: 'jobgate_set_aside_jobs{group="Sick",instance="a"}', values: "3x90" }
      - { series: 'jobgate_set_aside_jobs{group="Sick",instance="b"}', values: "3x90" }
      - { series: 'jobgate_stopped_keys{group="Well"}', values: "0x90" }
      - { series: 'jobgate_stopped_keys{group="Sick"}', values: "2x90" }
      - { series: 'jobgate_tripped_breakers{group="Well"}', values: "0x75 1x15" }
      - { series: 'jobgate_tripped_breakers{group="Sick"}', values: "1x90" }
      - { series: 'jobgate_reaped_leases_total{group="Well"}', values: "7x90" }
      - { series: 'jobgate_reaped_leases_total{group="Sick"}', values: "0x75 1x15" }
      - { series: 'jobgate_dropped_jobs_total{group="Well",worker="Well"}', values: "7x90" }
      - { series: 'jobgate_dropped_jobs_total{group="Sick",worker="Mail"}', values: "0+5x90" }
      - { series: 'jobgate_call_failures_total{group="Well"}', values: "0x76 3x14" }
      - { series: 'jobgate_call_failures_total{group="Sick"}', values: "0+30x90" }
    alert_rule_test:
      - eval_time: 80m
        alertname: JobgateReadyJobsWait
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations:
              summary: Jobs of Sick that may run have waited over five minutes for a consumer.
              action: Add consumers, or find out why they take no jobs.
      - eval_time: 80m
        alertname: JobgateBacklogOld
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations: { summary: A job of Sick has been parked for over an hour., action: jobgate why Sick }
      - eval_time: 80m
        alertname: JobgateJobsSetAside
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations: { summary: 3 jobs of Sick are set aside., action: jobgate jobs Sick --state set-aside }
      - eval_time: 80m
        alertname: JobgateKeysStopped
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations: { summary: 2 ordered keys of Sick wait for an operator., action: jobgate status Sick }
      - eval_time: 80m
        alertname: JobgateBreakersTripped
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations:
              summary: Breakers of Sick have been tripped for half an hour.
              action: jobgate status Sick
      - eval_time: 80m
        alertname: JobgateLeasesReaped
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick }
            exp_annotations:
              summary: A process died or froze while it ran a job of Sick.
              action: Look for "a dead lease was reaped" in the logs, which names the holder.
      - eval_time: 80m
        alertname: JobgateJobsDropped
        exp_alerts:
          - exp_labels: { severity: warning, group: Sick, worker: Mail }
            exp_annotations: { summary: Jobs of Mail are being dropped., action: jobgate status Sick }
      - eval_time: 80m
        alertname: JobgateCallsFailing
        exp_alerts:
          - exp_labels: { severity: critical, group: Sick }
            exp_annotations:
              summary: Calls to the state Redis for Sick keep failing.
              action: Check the state Redis, and the network between it and the fleet.
