# Example Prometheus rules, for a gateway's /metrics or a monitor's. Name this
# file under rule_files. Scrape one or the other, or each alert comes twice.
# What `pulsegate silence` covers does not fire.
groups:
  - name: pulsegate
    rules:
      - alert: PulsegateDeviceFailed
        expr: pulsegate_device_down_seconds{state="failed", silenced="false"} > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.gateway }} has failed: {{ $labels.cause }}"
          description: The network is not to blame. `pulsegate devices NAME` gives the evidence.

      - alert: PulsegateManyDevicesFailed
        expr: pulsegate_devices_alerting{state="failed"} > 0 and on (instance) pulsegate_devices_unnamed > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} failed devices at {{ $labels.gateway }}"
          description: Too many devices are down for the metrics to name them all. The status page lists them.

      - alert: PulsegateLocalNetworkDown
        expr: pulsegate_devices_alerting{state="unreachable"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} devices are cut off from {{ $labels.gateway }}"
          description: Look at the cable, the switch or the access point before the devices.

      - alert: PulsegateUplinkDown
        expr: pulsegate_uplink_down_seconds > 300 unless on (gateway) pulsegate_site_silenced == 1
        labels: {severity: warning}
        annotations:
          summary: "The uplink of {{ $labels.gateway }} is down: {{ $labels.cause }}"
          description: A running gateway keeps messages and verdicts until it returns.

      - alert: PulsegateBufferFilling
        expr: pulsegate_buffer_fill_ratio > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The buffer of {{ $labels.gateway }} is {{ $value | humanizePercentage }} full"
          description: When it is full, the oldest QoS 0 is thinned and then QoS 1 and 2 are refused.

      - alert: PulsegateMessagesDropped
        expr: increase(pulsegate_buffer_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} has dropped messages"
          description: "`pulsegate events` says how many, why, and from when to when."

      - alert: PulsegateDeadLetters
        expr: pulsegate_buffer_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "The upstream will not take {{ $value }} messages of {{ $labels.gateway }}"
          description: "`pulsegate buffer` lists, retries and drops them."

      - alert: PulsegateCertificateExpiring
        expr: pulsegate_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.gateway }} expires within three weeks"

      - alert: PulsegateWarning
        expr: pulsegate_warning == 1 unless on (gateway) pulsegate_site_silenced == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} warns of {{ $labels.code }}"
          description: The status page and `pulsegate status` say what to do.

      - alert: PulsegateUnhealthy
        expr: pulsegate_healthy == 0 or up{job="pulsegate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pulsegate at {{ $labels.instance }} is not doing its job"
          description: /healthz gives the reason. The other alerts cannot be trusted meanwhile.

      - alert: PulsegateWebhookStuck
        expr: pulsegate_monitor_webhook_backlog > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} changes wait for the monitor's webhook"
