name: media-indexer
team: media
image: example/media-indexer:1.8.3
replicas: 7
http:
  port: 8443
  timeout: 30
  retries: 3
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-reports, auth-gateway]
