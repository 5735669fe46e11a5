name: media-events
team: media
image: example/media-events:4.10.7
replicas: 7
http:
  port: 8080
  timeout: 30
  retries: 4
resources:
  cpu: 250m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [cart-events, email-export]
