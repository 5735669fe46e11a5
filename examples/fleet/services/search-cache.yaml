name: search-cache
team: search
image: example/search-cache:1.7.1
replicas: 8
http:
  port: 9000
  timeout: 10
  retries: 3
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [media-export, billing-reports]
