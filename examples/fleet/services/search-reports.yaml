name: search-reports
team: search
image: example/search-reports:3.8.4
replicas: 4
http:
  port: 8443
  timeout: 30
  retries: 1
resources:
  cpu: 250m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-worker, catalog-reports]
