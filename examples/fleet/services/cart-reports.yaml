name: cart-reports
team: cart
image: example/cart-reports:2.5.2
replicas: 8
http:
  port: 9000
  timeout: 5
  retries: 0
resources:
  cpu: 100m
  memory: 512Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-scheduler, media-sync]
