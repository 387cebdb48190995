groups:
  - name: roomgate
    rules:
      - alert: RoomgateDown
        expr: absent(roomgate_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No gateway is ready. Check /readyz and the log."
      - alert: RoomgateDatabaseDown
        expr: roomgate_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't read its database."
      - alert: RoomgateAppDisconnected
        expr: max by (app) (roomgate_app_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No gateway is connected to {{ $labels.app }}. Run `roomgate doctor`."
      - alert: RoomgateConfigRefused
        expr: roomgate_config_refused == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The config failed to reload, so no removal in it applies. Run `roomgate check`."
      - alert: RoomgateConfigsDisagree
        expr: max(roomgate_policies) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gateways run with different access rules. Finish the rollout."
      - alert: RoomgateRoomPaused
        expr: max(roomgate_paused_surfaces) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A room is paused in a channel. `roomgate doctor` gives the cause and the fix."
      - alert: RoomgatePostsParked
        expr: max(roomgate_parked_posts) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A post became a dead letter. See `roomgate status`, then `roomgate retry`."
      - alert: RoomgateTrouble
        expr: max(roomgate_troubles) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A forward, post or task keeps failing, an agent is silent, or a thread is paused. `roomgate status` names it."
      - alert: RoomgateBacklog
        expr: max by (step) (roomgate_backlog{step!="awaited"}) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 100 items wait at the step {{ $labels.step }}. See `roomgate status`."
