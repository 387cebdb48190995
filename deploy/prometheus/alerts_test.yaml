# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'roomgate_ready{instance="a"}', values: 0+0x30}
      - {series: 'roomgate_ready{instance="b"}', values: 1+0x9 0+0x20}
      - {series: 'roomgate_app_connected{instance="a", app="slack"}', values: 0+0x30}
      - {series: 'roomgate_app_connected{instance="b", app="slack"}', values: 1+0x9 0+0x20}
    alert_rule_test:
      # One healthy gateway is enough.
      - {eval_time: 9m, alertname: RoomgateDown}
      - {eval_time: 9m, alertname: RoomgateAppDisconnected}
      - eval_time: 20m
        alertname: RoomgateDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No gateway is ready. Check /readyz and the log."}
      - eval_time: 20m
        alertname: RoomgateAppDisconnected
        exp_alerts:
          - exp_labels: {severity: critical, app: slack}
            exp_annotations: {summary: "No gateway is connected to slack. Run `roomgate doctor`."}
  - interval: 1m
    input_series:
      - {series: 'roomgate_troubles{instance="a"}', values: 0+0x4 1+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RoomgateTrouble}
      - eval_time: 11m
        alertname: RoomgateTrouble
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A forward, post or task keeps failing, an agent is silent, or a thread is paused. `roomgate status` names it."}
