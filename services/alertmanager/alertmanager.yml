# Shows alerts in Alertmanager's API and notifies nobody. Add your own receivers to a copy.
route:
  receiver: nobody
  group_by: [monitor, alertname]
receivers:
  - name: nobody
