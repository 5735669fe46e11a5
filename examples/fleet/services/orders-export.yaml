name: orders-export
team: orders
image: example/orders-export:2.14.3
replicas: 5
http:
  port: 8443
  timeout: 30
  retries: 0
resources:
  cpu: 1000m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [media-events, ledger-export]
