name: search-worker
team: search
image: example/search-worker:1.11.8
replicas: 3
http:
  port: 8443
  timeout: 30
  retries: 4
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [search-cache, orders-reports]
