name: shipping-worker
team: shipping
image: example/shipping-worker:3.3.2
replicas: 4
http:
  port: 9000
  timeout: 120
  retries: 1
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [email-cache, billing-indexer]
