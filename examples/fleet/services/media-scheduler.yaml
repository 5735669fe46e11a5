name: media-scheduler
team: media
image: example/media-scheduler:2.16.1
replicas: 8
http:
  port: 8080
  timeout: 15
  retries: 4
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [cart-worker, orders-export]
