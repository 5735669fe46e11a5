name: media-reports
team: media
image: example/media-reports:4.18.7
replicas: 1
http:
  port: 8080
  timeout: 120
  retries: 3
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-export, cart-sync]
