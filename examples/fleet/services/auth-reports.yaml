name: auth-reports
team: auth
image: example/auth-reports:1.2.8
replicas: 6
http:
  port: 8443
  timeout: -1
  retries: 2
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-events, catalog-indexer]
