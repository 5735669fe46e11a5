name: orders-reports
team: orders
image: example/orders-reports:1.9.6
replicas: 6
http:
  port: 8443
  timeout: 0.5
  retries: 3
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-api, catalog-indexer]
