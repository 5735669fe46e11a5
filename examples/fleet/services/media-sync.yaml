name: media-sync
team: media
image: example/media-sync:3.4.4
replicas: 7
http:
  port: 9000
  timeout: -1
  retries: 0
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [media-scheduler, orders-indexer]
