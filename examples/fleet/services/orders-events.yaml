name: orders-events
team: orders
image: example/orders-events:3.12.3
replicas: 1
http:
  port: 8443
  timeout: 120
  retries: 4
resources:
  cpu: 100m
  memory: 256Mi
health:
  path: /healthz
  interval: 10
depends_on: [cart-indexer, catalog-worker]
