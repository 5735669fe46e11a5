name: shipping-indexer
team: shipping
image: example/shipping-indexer:4.5.2
replicas: 1
http:
  port: 8080
  timeout: 60
  retries: 4
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [orders-export, orders-worker]
