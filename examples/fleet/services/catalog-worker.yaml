name: catalog-worker
team: catalog
image: example/catalog-worker:4.7.7
replicas: 2
http:
  port: 9000
  timeout: 30
  retries: 3
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [email-api, search-worker]
