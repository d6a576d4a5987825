# Recording and alerting rules. They assume that Prometheus scrapes the boards in a job that is
# called steadyframe.
groups:
  - name: steadyframe-fleet
    rules:
      - record: fleet:steadyframe_latency_seconds:p99
        expr: histogram_quantile(0.99, sum by (le) (rate(steadyframe_latency_seconds_bucket[5m])))
      - record: instance:steadyframe_latency_seconds:p99
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(steadyframe_latency_seconds_bucket[5m])))
      - record: instance_source:steadyframe_frames:missed_ratio
        expr: |
          sum by (instance, source) (rate(steadyframe_frames_total{fate!="on_time"}[5m]))
            / sum by (instance, source) (rate(steadyframe_frames_total[5m]))

  - name: steadyframe-alerts
    rules:
      - alert: SteadyframeDown
        expr: up{job="steadyframe"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See `journalctl -u steadyframe` there."
      # A triggered camera may rightly pause. If you have any, exclude them from this alert.
      - alert: SteadyframeNoFrames
        expr: sum by (instance, source) (rate(steadyframe_frames_total{fate=~"on_time|late"}[2m])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} on {{ $labels.instance }} gives no frames."
      - alert: SteadyframeMissesDeadlines
        expr: instance_source:steadyframe_frames:missed_ratio > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} on {{ $labels.instance }} misses {{ $value | humanizePercentage }} of its frames."
      - alert: SteadyframeMissesEndToEnd
        expr: |
          sum by (instance, source) (rate(steadyframe_late_end_to_end_total[5m]) + rate(steadyframe_not_taken_total[5m]))
            / sum by (instance, source) (rate(steadyframe_frames_total[5m])) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The work on {{ $labels.source }} on {{ $labels.instance }} misses {{ $value | humanizePercentage }} of its frames."
      # The three other reasons occur in a healthy rig too.
      - alert: SteadyframeUnmatched
        expr: |
          sum by (instance, source) (rate(steadyframe_unmatched_frames_total{reason!~"surplus|before_start|after_end"}[5m]))
            / sum by (instance, source) (rate(steadyframe_frames_total[5m])) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the frames of {{ $labels.source }} on {{ $labels.instance }} have no partner."
      - alert: SteadyframeThrottled
        expr: sum by (instance) (increase(steadyframe_missed_frames_total{cause="throttled"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} missed frames as its clocks dropped. Run `steadyframe doctor` there."
      - alert: SteadyframeRestarts
        expr: max by (instance) (resets(steadyframe_frames_total{fate="on_time"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. See `journalctl -u steadyframe` there."
