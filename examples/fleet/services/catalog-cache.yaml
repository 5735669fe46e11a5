name: catalog-cache
team: catalog
image: example/catalog-cache:4.15.2
replicas: 4
http:
  port: 8080
  timeout: 10
  retries: 3
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [cart-indexer, email-reports]
