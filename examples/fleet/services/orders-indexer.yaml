name: orders-indexer
team: orders
image: example/orders-indexer:4.14.5
replicas: 2
http:
  port: 8080
  timeout: 15
  retries: 1
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [search-gateway, media-scheduler]
