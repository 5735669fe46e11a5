name: media-export
team: media
image: example/media-export:3.7.5
replicas: 5
http:
  port: 9000
  timeout: 10
  retries: 1
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [ledger-events, shipping-reports]
