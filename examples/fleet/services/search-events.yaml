name: search-events
team: search
image: example/search-events:2.0.4
replicas: 3
http:
  port: 9000
  timeout: 0.5
  retries: 1
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-reports, orders-reports]
