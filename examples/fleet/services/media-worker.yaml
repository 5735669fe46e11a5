name: media-worker
team: media
image: example/media-worker:4.8.3
replicas: 1
http:
  port: 8080
  timeout: 30
  retries: 4
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-api, search-export]
