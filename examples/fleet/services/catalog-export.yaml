name: catalog-export
team: catalog
image: example/catalog-export:1.3.3
replicas: 2
http:
  port: 8080
  timeout: 30
  retries: 2
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [catalog-indexer, shipping-scheduler]
