# For `promtool test rules`. Each board but `well` has one fault.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="steadyframe", instance="well"}', values: 1x20}
      - {series: 'up{job="steadyframe", instance="off"}', values: 0x20}
      - {series: 'steadyframe_frames_total{instance="well", source="a", fate="on_time"}', values: 0+3600x20}
      - {series: 'steadyframe_frames_total{instance="well", source="a", fate="late"}', values: 0+1x20}
      - {series: 'steadyframe_frames_total{instance="blind", source="a", fate="on_time"}', values: 50x20}
      - {series: 'steadyframe_frames_total{instance="slow", source="a", fate="on_time"}', values: 0+990x20}
      - {series: 'steadyframe_frames_total{instance="slow", source="a", fate="skipped"}', values: 0+10x20}
      - {series: 'steadyframe_frames_total{instance="frail", source="a", fate="on_time"}', values: 9 1 9 1 9 1+9x15}
      - {series: 'steadyframe_late_end_to_end_total{instance="well", source="a"}', values: 0+1x20}
      - {series: 'steadyframe_not_taken_total{instance="well", source="a"}', values: 0+1x20}
      - {series: 'steadyframe_frames_total{instance="behind", source="a", fate="on_time"}', values: 0+1000x20}
      - {series: 'steadyframe_late_end_to_end_total{instance="behind", source="a"}', values: 0x20}
      - {series: 'steadyframe_not_taken_total{instance="behind", source="a"}', values: 0+10x20}
      - {series: 'steadyframe_unmatched_frames_total{instance="well", source="a", reason="surplus"}', values: 0+1800x20}
      - {series: 'steadyframe_frames_total{instance="apart", source="a", fate="on_time"}', values: 0+1000x20}
      - {series: 'steadyframe_unmatched_frames_total{instance="apart", source="a", reason="out_of_tolerance"}', values: 0+10x20}
      - {series: 'steadyframe_missed_frames_total{instance="well", cause="throttled"}', values: 0x20}
      - {series: 'steadyframe_missed_frames_total{instance="hot", cause="throttled"}', values: 0x15 3x4}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SteadyframeDown", instance="off"}', value: 1}
          - {labels: '{alertname="SteadyframeNoFrames", instance="blind"}', value: 1}
          - {labels: '{alertname="SteadyframeMissesDeadlines", instance="slow"}', value: 1}
          - {labels: '{alertname="SteadyframeMissesEndToEnd", instance="behind"}', value: 1}
          - {labels: '{alertname="SteadyframeUnmatched", instance="apart"}', value: 1}
          - {labels: '{alertname="SteadyframeThrottled", instance="hot"}', value: 1}
          - {labels: '{alertname="SteadyframeRestarts", instance="frail"}', value: 1}
