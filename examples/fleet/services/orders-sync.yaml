name: orders-sync
team: orders
image: example/orders-sync:2.11.8
replicas: 8
http:
  port: 8080
  timeout: 0.5
  retries: 2
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [search-cache, ledger-events]
