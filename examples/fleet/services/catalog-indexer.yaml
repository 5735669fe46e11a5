name: catalog-indexer
team: catalog
image: example/catalog-indexer:4.2.4
replicas: 1
http:
  port: 9000
  timeout: 15
  retries: 0
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [cart-sync, auth-sync]
