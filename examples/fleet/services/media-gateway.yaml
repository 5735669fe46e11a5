name: media-gateway
team: media
image: example/media-gateway:4.8.5
replicas: 1
http:
  port: 8443
  timeout: 30
  retries: 2
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-indexer, media-sync]
