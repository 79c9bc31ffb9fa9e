# Prometheus alert rules for jobgate. docs/metrics.md explains them.
# Several targets may report the same fleet-wide figure, so those are combined with max, not sum.
groups:
  - name: jobgate
    rules:
      - alert: JobgateResumeLoopDown
        expr: time() - max(jobgate_resume_loop_last_pass_timestamp_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No resume loop has made a pass for a minute.
          action: Start one.

      - alert: JobgateMetricsMissing
        expr: absent(jobgate_resume_loop_last_pass_timestamp_seconds)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Nothing reports jobgate's gauges.
          action: Check the state Redis, and the process that serves them.

      - alert: JobgateGroupsUnreachable
        expr: max(jobgate_unreachable_groups) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The Redis of {{ $value }} groups does not answer.
          action: jobgate status

      - alert: JobgateCallsFailing
        expr: sum by (group) (rate(jobgate_call_failures_total[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Calls to the state Redis for {{ $labels.group }} keep failing.
          action: Check the state Redis, and the network between it and the fleet.

      - alert: JobgateJobsUnprotected
        expr: max(jobgate_state_replicas) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No replica protects jobs from the loss of the state Redis's primary.
          action: jobgate doctor

      - alert: JobgateReadyJobsWait
        expr: max by (group) (jobgate_urgency_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Jobs of {{ $labels.group }} that may run have waited over five minutes for a consumer.
          action: Add consumers, or find out why they take no jobs.

      - alert: JobgateBacklogOld
        expr: max by (group) (jobgate_oldest_wait_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A job of {{ $labels.group }} has been parked for over an hour.
          action: jobgate why {{ $labels.group }}

      - alert: JobgateJobsSetAside
        expr: max by (group) (jobgate_set_aside_jobs) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.group }} are set aside."
          action: jobgate jobs {{ $labels.group }} --state set-aside

      - alert: JobgateKeysStopped
        expr: max by (group) (jobgate_stopped_keys) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} ordered keys of {{ $labels.group }} wait for an operator."
          action: jobgate status {{ $labels.group }}

      - alert: JobgateBreakersTripped
        expr: max by (group) (jobgate_tripped_breakers) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Breakers of {{ $labels.group }} have been tripped for half an hour.
          action: jobgate status {{ $labels.group }}

      - alert: JobgateLeasesReaped
        expr: max by (group) (increase(jobgate_reaped_leases_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A process died or froze while it ran a job of {{ $labels.group }}.
          action: Look for "a dead lease was reaped" in the logs, which names the holder.

      - alert: JobgateJobsDropped
        expr: max by (group, worker) (increase(jobgate_dropped_jobs_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Jobs of {{ $labels.worker }} are being dropped.
          action: jobgate status {{ $labels.group }}
