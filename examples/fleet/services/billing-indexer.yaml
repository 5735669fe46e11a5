name: billing-indexer
team: billing
image: example/billing-indexer:4.3.1
replicas: 8
http:
  port: 8443
  timeout: 60
  retries: 3
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-worker, billing-export]
