name: media-cache
team: media
image: example/media-cache:4.17.6
replicas: 2
http:
  port: 8080
  timeout: 30
  retries: 1
resources:
  cpu: 100m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-gateway, orders-cache]
