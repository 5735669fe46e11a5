name: search-indexer
team: search
image: example/search-indexer:2.7.2
replicas: 7
http:
  port: 8443
  timeout: 0.5
  retries: 4
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [catalog-scheduler, catalog-indexer]
