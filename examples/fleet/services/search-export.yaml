name: search-export
team: search
image: example/search-export:2.12.2
replicas: 4
http:
  port: 8443
  timeout: 0  # disabled during a migration
  retries: 0
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-worker, email-cache]
